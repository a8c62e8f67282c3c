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


def config(name: str, toy: bool, layers: int | None = None) -> dict[str, Any]:
    own = MODELS[name]
    if toy:
        small = timing.TOY | {"moe_intermediate_size": 64, "num_experts": 12}
        own = own | {key: size for key, size in small.items() if key in own}
    return own | {"num_hidden_layers": layers or own["num_hidden_layers"]}
