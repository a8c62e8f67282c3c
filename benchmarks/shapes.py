"""The sizes of real models, as their config.json gives them."""

from typing import Any

import timing

_HEADS = {"head_dim": 128, "max_position_embeddings": 8192}
_QWEN = _HEADS | {"vocab_size": 151936}

MODELS: dict[str, dict[str, Any]] = {
    "llama-8b": _HEADS
    | timing.LLAMA
    | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"},
    "qwen3-30b": _QWEN
    | {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
    },
    "qwen3.5-35b": {
        "architectures": ["Qwen3_5MoeForConditionalGeneration"],
        "model_type": "qwen3_5_moe",
        "vocab_size": 248320,
        "hidden_size": 2048,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "num_hidden_layers": 40,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "mamba_ssm_dtype": "float32",
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
        },
    },
    "qwen3-32b": _QWEN
    | {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "hidden_size": 5120,
        "intermediate_size": 25600,
        "num_hidden_layers": 64,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
    },
    "mixtral": _HEADS
    | timing.LLAMA
    | {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "vocab_size": 32000,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    },
}


def sizes(name: str, toy: bool, layers: int | None = None) -> dict[str, Any]:
    own = MODELS[name]
    if toy:
        small = timing.TOY | {"moe_intermediate_size": 64, "num_experts": 12}
        own = own | {key: size for key, size in small.items() if key in own}
    return own | {"num_hidden_layers": layers or own["num_hidden_layers"]}


def config(own: dict[str, Any]) -> dict[str, Any]:
    """A model that also reads images keeps these sizes apart."""
    if not own["architectures"][0].endswith("ForConditionalGeneration"):
        return own
    outer = {key: own[key] for key in ("architectures", "model_type")}
    return outer | {"text_config": {key: own[key] for key in own.keys() - outer.keys()}}
