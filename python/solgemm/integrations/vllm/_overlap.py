"""Lets a layer start to read its weights while the compiled kernel before it, a norm say, runs.

A constant-weight call can start as soon as the kernel before it allows. Inductor's kernels allow
that only if they are built for dependent launch.
"""

from collections.abc import Iterable
from typing import Any

from torch import nn
from vllm.config import VllmConfig
from vllm.model_executor.layers.linear import LinearBase

from solgemm._torch import inductor
from solgemm.integrations.vllm import _methods, _routers

_EXPERTS_OPERATORS = ("vllm::moe_forward", "vllm::moe_forward_shared")

_experts_start_with_ours = False


def overlap_compiled_kernels(config: VllmConfig) -> None:
    """The user's own setting of the switch stands."""
    options = config.compilation_config.inductor_compile_config
    if inductor.CAN_PLACE_TRIGGERS and options.setdefault(inductor.DEPENDENT_LAUNCH, True):
        inductor.trigger_only_before(starts_with_our_kernel)


def note_experts(modules: Iterable[nn.Module]) -> None:
    """vLLM's operators for experts hide their router, and any shared expert, from the compiler."""
    global _experts_start_with_ours
    _experts_start_with_ours = all(map(_starts_with_a_served_layer, _routers.runners(modules)))


def _starts_with_a_served_layer(runner: Any) -> bool:  # noqa: ANN401
    layers = [module for module in runner.modules() if isinstance(module, LinearBase)]
    return runner.gate in layers and all(map(_methods.is_served, layers))


def starts_with_our_kernel(operator: str) -> bool:
    if operator in _EXPERTS_OPERATORS:
        return _experts_start_with_ours
    return operator.startswith("solgemm::")
