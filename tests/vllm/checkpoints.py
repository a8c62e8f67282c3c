"""Tiny checkpoints with random weights."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

LAYERS, HIDDEN, INNER, VOCABULARY = 2, 128, 256, 512
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 128}  # as in Qwen


def write(folder, model_type="llama", seed=0, **options):
    sizes = {
        "num_hidden_layers": LAYERS,
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "vocab_size": VOCABULARY,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 256,
        "initializer_range": 0.1,
        "tie_word_embeddings": False,
        "pad_token_id": None,
        "eos_token_id": 1,
    }
    config = transformers.AutoConfig.for_model(model_type, **sizes | options)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_()
    model.save_pretrained(folder)
    return folder


def write_adapter(folder, rank=8):
    shapes = {"gate_proj": (INNER, HIDDEN), "down_proj": (HIDDEN, INNER)}
    config = {"r": rank, "lora_alpha": rank, "target_modules": list(shapes)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    torch.manual_seed(2)
    tensors = {}
    for name, (rows, columns) in shapes.items():
        prefix = f"base_model.model.model.layers.0.mlp.{name}"
        tensors[f"{prefix}.lora_A.weight"] = torch.randn(rank, columns) / 5
        tensors[f"{prefix}.lora_B.weight"] = torch.randn(rows, rank) / 5
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def weights(folder):
    return load_file(folder / "model.safetensors")
