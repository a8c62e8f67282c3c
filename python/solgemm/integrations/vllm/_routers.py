"""Serves what picks a token's experts: a linear layer, and the choice among its logits."""

# ruff: noqa: ANN401  (vLLM's layers are untyped)

from collections.abc import Iterable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from vllm import envs
from vllm.model_executor.layers.fused_moe.router import base_router
from vllm.model_executor.layers.fused_moe.router.fused_topk_router import FusedTopKRouter
from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

from solgemm._convert import selfcheck
from solgemm._ops.experts.top_k import MOST_EXPERTS, MOST_SLOTS, top_k
from solgemm.integrations.vllm import _experts, _methods

# vLLM 0.26's softmax routers route padding as any other token.
_padding_mask = getattr(base_router, "get_moe_padding_mask", lambda _: None)


def is_router(layer: nn.Module) -> bool:
    return getattr(layer.forward, "__func__", None) is GateLinear.forward


def serve_router(layer: Any) -> None:
    """Its own code picks kernels by the number of tokens, which would change a token's experts."""
    if _methods.is_served(layer):
        vars(layer)["forward"] = MethodType(_route, layer)
    elif envs.VLLM_BATCH_INVARIANT:
        vars(layer).update({name: False for name in vars(layer) if name.startswith("allow_")})


def _route(layer: Any, x: Tensor) -> Any:
    if x.dtype is not _methods.method_of(layer).dtype or layer.bias is not None:
        return GateLinear.forward(layer, x)
    out_dtype = torch.float32 if layer.out_dtype is torch.float32 else None
    logits = _methods.product(x, [layer], out_dtype=out_dtype).to(layer.out_dtype or x.dtype)
    return (logits, None) if layer.return_bias else logits


def runners(modules: Iterable[nn.Module]) -> list[Any]:
    return [module for module in modules if isinstance(module, MoERunner)]


def serve_choices(modules: Iterable[nn.Module], device: torch.device) -> None:
    """vLLM's kernel has no dependent launch, so all that follows it would start late."""
    for runner in runners(modules) if _has_top_k(device) else ():
        router = runner.router
        if (
            _experts.is_served(runner.routed_experts)
            and type(router) is FusedTopKRouter
            and router.scoring_func == "softmax"
            and router.top_k <= MOST_SLOTS
            and router.global_num_experts <= MOST_EXPERTS
        ):
            router._compute_routing = MethodType(_choose, router)


def _has_top_k(device: torch.device) -> bool:
    return device.type == "cuda" and selfcheck.is_proven(device)  # the self-check leaves it out


def _choose(
    router: Any, hidden_states: Tensor, router_logits: Tensor, *_: Any, **__: Any
) -> tuple[Tensor, Tensor]:
    return top_k(router_logits, router.top_k, router.renormalize, _padding_mask(len(router_logits)))
