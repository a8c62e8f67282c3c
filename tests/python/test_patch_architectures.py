"""Tiny random models of many families, before patch, after it and after undo."""

import pytest
import torch
from models import library_calls, logits, tiny
from reference import relative_error

import solgemm

EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 2}
LATENT_ATTENTION = {
    "num_key_value_heads": 2,
    "head_dim": None,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
}
OWN_HEADS = {"head_dim": None, "num_key_value_heads": None}

# For each family: the function that its MLP is fused with, and its options.
FAMILIES = {
    "apertus": (None, {}),
    "arcee": (None, {}),
    "bert": (None, {"is_decoder": True}),
    "biogpt": (None, {}),
    "bitnet": (None, {}),
    "bloom": (None, {}),
    "codegen": (None, {"num_attention_heads": 4, "rotary_dim": 8}),
    "cohere": ("swiglu", {}),
    "deepseek_v3": ("swiglu", LATENT_ATTENTION),
    "ernie4_5": ("swiglu", {}),
    "exaone4": ("swiglu", {}),
    "falcon": (None, OWN_HEADS),
    "gemma2": ("geglu", {}),
    "glm4": ("swiglu", {}),
    "gpt2": (None, {}),
    "gpt_bigcode": (None, {}),
    "gpt_neox": (None, {}),
    "gpt_oss": (None, {"num_local_experts": 4}),
    "gptj": (None, {"rotary_dim": 8}),
    "granite": ("swiglu", {}),
    "helium": ("swiglu", {}),
    "hunyuan_v1_dense": ("swiglu", {}),
    "jamba": ("swiglu", {"attn_layer_period": 2, "attn_layer_offset": 1, "num_hidden_layers": 2}),
    "lfm2": ("swiglu", {}),
    "llama": ("swiglu", {}),
    "mamba": (None, {}),
    "mistral": ("swiglu", {}),
    "mixtral": (None, {}),
    "mpt": (None, {}),
    "nemotron": (None, {}),
    "olmo2": ("swiglu", {}),
    "opt": (None, {"ffn_dim": 96, "word_embed_proj_dim": 32}),
    "persimmon": (None, {}),
    "phi": (None, {}),
    "phi3": ("swiglu", {}),
    "qwen2_moe": ("swiglu", EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 32}),
    "qwen3": ("swiglu", {}),
    "seed_oss": (None, {}),
    "smollm3": ("swiglu", {}),
    "stablelm": ("swiglu", {}),
    "starcoder2": (None, {}),
    "xglm": (None, {"ffn_dim": 96}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_logits_stay(family):
    gate, options = FAMILIES[family]
    model = tiny(family, **options)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(".bias"):  # zero at first, which would hide a lost one
                parameter.normal_(std=0.1)
    before, classes = logits(model), [type(module) for module in model.modules()]

    patch = solgemm.patch(model, force=True)
    layers = {name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    experts = "experts" if family in ("jamba", "mixtral", "qwen2_moe") else None
    assert layers <= patch.changed.keys()
    assert library_calls(model).keys() == {"linear", gate, experts} - {None}
    assert relative_error(logits(model), before) < 5e-3

    patch.undo()
    assert [type(module) for module in model.modules()] == classes
    assert torch.equal(logits(model), before)
