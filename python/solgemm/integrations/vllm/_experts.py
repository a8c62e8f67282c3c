"""Serves vLLM's mixture-of-experts layers."""

# ruff: noqa: ANN401  (vLLM's layers are untyped)

from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

from solgemm._convert.choice import DTYPES, sizes_obstacle
from solgemm._convert.packing import Place
from solgemm._convert.report import dtype_name
from solgemm._ops.experts.launch import layer as run_layer
from solgemm._torch import own_parameters
from solgemm._weights.tensor import as_stack
from solgemm.integrations.vllm import _methods
from solgemm.integrations.vllm._request import VARIABLE, Request

STACKS = ("w13_weight", "w2_weight")
_ACTIVATIONS = {"silu": "silu", "gelu": "gelu", "gelu_tanh": "gelu_tanh", "relu2_no_mul": "relu2"}
_GATE_OPTIONS = ("swiglu_limit", "swiglu_alpha", "swiglu_beta")
_OBSTACLE = "_solgemm_obstacle"  # an attribute of a layer that was left


class ServedExpertsMethod(UnquantizedFusedMoEMethod):
    """The runner routes, runs the shared experts and reduces, as for any method with no kernel."""

    is_monolithic = False
    supports_eplb = False
    activation: str
    first_expert: int  # of this worker's

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        """vLLM's own would rearrange them for its back end."""

    def maybe_make_prepare_finalize(self, *_: object, **__: object) -> None:
        """There is no all-to-all."""

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, *_: Any, **__: Any
    ) -> Tensor:
        if layer.apply_router_weight_on_input:
            x, topk_weights = x * topk_weights.to(x.dtype), torch.ones_like(topk_weights)
        if self.first_expert:  # padding, and other workers' experts, then fall outside ours
            topk_ids = topk_ids - self.first_expert
        (gate_up, gate_up_shape), (down, down_shape) = (
            as_stack(own_parameters(layer)[name]) for name in STACKS
        )
        shapes = gate_up_shape, down_shape
        return run_layer(x, gate_up, down, topk_ids, topk_weights, self.activation, *shapes)


def is_experts(module: nn.Module) -> bool:
    return isinstance(module, RoutedExperts)


def is_served(layer: nn.Module) -> bool:
    return isinstance(getattr(layer, "quant_method", None), ServedExpertsMethod)


def why_left(layer: nn.Module) -> str:
    return str(vars(layer).get(_OBSTACLE, "its loader lays its weights out for vLLM's back end"))


def places(layer: nn.Module) -> list[Place]:
    return [Place(layer, name) for name in STACKS]


def serve(model: nn.Module, request: Request) -> None:
    """Before the weights are loaded, so that they keep the checkpoint's layout."""
    layer: Any
    for layer in filter(is_experts, list(model.modules())):
        if obstacle := _obstacle(layer) or _weights_obstacle(layer, request):
            vars(layer)[_OBSTACLE] = obstacle
            continue
        method = layer.quant_method
        method.__class__ = ServedExpertsMethod
        method.activation = _ACTIVATIONS[layer.activation.value]
        method.first_expert = _own_experts(layer)[0]


def _own_experts(layer: Any) -> list[int]:
    """Their numbers among all, in the order of this worker's stacks."""
    if layer.expert_map is None:
        return list(range(layer.local_num_experts))
    local = layer.expert_map.tolist()
    return sorted((number for number, own in enumerate(local) if own >= 0), key=local.__getitem__)


def _obstacle(layer: Any) -> str | None:
    if type(layer.quant_method) is not UnquantizedFusedMoEMethod:
        return f"it has {type(layer.quant_method).__name__}"
    config, own = layer.moe_config, _own_experts(layer)
    sizes = config.hidden_dim, config.intermediate_size_per_partition
    unpadded = config.hidden_dim_unpadded, config.intermediate_size_per_partition_unpadded
    obstacles = {
        f"its activation is {layer.activation.value}": layer.activation.value not in _ACTIVATIONS,
        "its gate is clamped or scaled": any(getattr(layer, o) is not None for o in _GATE_OPTIONS),
        "it has biases": config.has_bias,
        "LoRA adds to its experts": config.is_lora_enabled,
        "its experts are moved to balance the load": config.moe_parallel_config.enable_eplb,
        "its tokens are sent between workers": config.dp_size > 1
        or config.pcp_size > 1
        or config.is_sequence_parallel,
        "its experts are not consecutive": not own or own != list(range(own[0], own[-1] + 1)),
        "vLLM's back end pads it: pass --moe-backend triton": sizes != unpadded,
        "its input is rounded for training": getattr(config, "qat_activation_key", None),
        "it has code of its own": type(layer).forward_modular is not RoutedExperts.forward_modular,
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)


def _weights_obstacle(layer: Any, request: Request) -> str | None:
    down = layer.w2_weight
    if down.dtype not in DTYPES:
        return f"its weights are {dtype_name(down.dtype)}"
    if request.offloads:
        return "weights are offloaded"
    if obstacle := sizes_obstacle(down.shape):
        return obstacle
    if _methods.needs_force(down.new_empty(1, 8, 8), request):  # a blank has no layout yet
        return f"no tuned kernel serves it, so it needs {VARIABLE}=force"
    return None
