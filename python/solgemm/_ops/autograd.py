"""Makes an autograd function an operator's own rule.

The rule is registered, not wrapped around the operator, so traced graphs and every level of
torch.func find it.
"""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from solgemm import _torch
from solgemm._native import operators
from solgemm._weights.memory import Shape
from solgemm._weights.tensor import PackedWeight

_PYTHON = torch.DispatchKey.Python


def needs_gradient(tensors: tuple[Tensor | None, ...]) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def has_no_derivative(keys: torch.DispatchKeySet, tensors: tuple[Tensor | None, ...]) -> bool:
    """Of a call that needs no gradient: whether it may go straight to the library."""
    if keys.has(_PYTHON) or _torch.has_transforms():
        return False
    return not any(
        tensor is not None
        and not tensor.is_inference()
        and _torch.unpack_dual(tensor, 0)[1] is not None
        for tensor in tensors
    )


def is_plain(*tensors: Tensor) -> bool:
    """Whether nothing differentiates, batches, traces or watches a step of backward."""
    return not (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or _torch.in_forward_ad()
        or _torch.has_transforms()
        or _torch.has_dispatch_mode()
        or any(type(t) is not Tensor or _torch.is_legacy_batched(t) for t in tensors)
    )


def recorded(
    function: type[Function], operator: Any, keys: torch.DispatchKeySet, tensors: Any, options: Any
) -> Any:
    """The function's forward takes the tensors, the options, and what runs the operator."""
    grad_mode, forward_mode = torch.is_grad_enabled(), _torch.is_forward_grad_enabled()

    def run() -> Any:
        # An autograd function turns both modes off, but outer levels of torch.func need them.
        with (
            torch.set_grad_enabled(grad_mode),
            _torch.set_forward_grad_enabled(forward_mode),
            _torch.below_autograd(),
        ):
            return operator.redispatch(keys & _torch.KEYS_AFTER_AUTOGRAD, *tensors, **options)

    if not _torch.has_transforms():
        return function.apply(*tensors, options, run)
    with _torch.single_level_functions():
        return _at_one_level(function).apply(*tensors, options, run)


@cache
def _at_one_level(function: type[Function]) -> Any:
    """For torch.func, whose levels the dispatcher goes through. Compiled autograd refuses it."""
    rules = {name: vars(function)[name] for name in ("forward", "backward", "jvp")}
    return type(f"{function.__name__}AtOneLevel", (_torch.SingleLevelFunction,), rules)


def dense_weight(weight: Tensor, packed_shape: Shape | None, grad: Tensor | None = None) -> Tensor:
    """Unpacks a packed weight, once `grad` is there. One that may be differentiated stays."""
    after = None if grad is None or type(grad) is Tensor else grad.detach()
    if packed_shape:
        dense: Tensor = operators._unpack(weight, packed_shape, after)
        return dense
    differentiated = torch.is_grad_enabled() or _torch.in_forward_ad()
    if isinstance(weight, PackedWeight) and not differentiated:
        return weight._values(after)
    return weight
