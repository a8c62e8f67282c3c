"""linear and swiglu, and the parts of an operator that PyTorch's stable ABI leaves to Python."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from solgemm import _gradients
from solgemm._native import operators

_Operator = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_linear: _Operator = operators.linear.default
_swiglu: _Operator = operators.swiglu.default
# An eager call's cost is the host's, so these skip even the operator object's Python frame.
_linear_inference: _Operator = operators._linear_inference.default._op
_swiglu_inference: _Operator = operators._swiglu_inference.default._op
_linear_constant: _Operator = operators._linear_constant.default._op
_swiglu_constant: _Operator = operators._swiglu_constant.default._op


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """Returns `x @ weight.T + bias`, as `torch.nn.functional.linear` does.

    Args:
        x: `[..., K]`, with any strides.
        weight: `[N, K]` or `[K]`, float16 or bfloat16, with contiguous rows. It is never copied.
        bias: `[N]` or a single value, added before the result is rounded.
        out: Receives the result, and must have its shape. As with PyTorch's own `out=`, the call
            then has no gradient and ignores autocast.
        constant_weights: A promise that no work queued on the stream writes the weights, so that
            the kernel may start to read them before the one before it ends.
    """
    if out is not None:
        return _linear_into(x, weight, bias, out)
    if is_compiling() or (is_grad_enabled() and _any_requires_grad(x, weight, bias)):
        return _linear(x, weight, bias)
    return (_linear_constant if constant_weights else _linear_inference)(x, weight, bias)


def swiglu(
    x: Tensor, weight: Tensor, up_weight: Tensor | None = None, *, constant_weights: bool = False
) -> Tensor:
    """Returns `silu(x @ gate.T) * (x @ up.T)`, of shape `[..., I]`, from one kernel.

    Args:
        x: `[..., K]`, with any strides.
        weight: `[2 * I, K]` with the gate half first, or the gate's `[I, K]` alone; float16 or
            bfloat16, with contiguous rows. It is never copied.
        up_weight: `[I, K]`, if `weight` is the gate's alone.
        constant_weights: As for `linear`.
    """
    if is_compiling() or (is_grad_enabled() and _any_requires_grad(x, weight, up_weight)):
        return _swiglu(x, weight, up_weight)
    return (_swiglu_constant if constant_weights else _swiglu_inference)(x, weight, up_weight)


def _any_requires_grad(x: Tensor, weight: Tensor, third: Tensor | None) -> bool:
    try:
        return (
            x.requires_grad or weight.requires_grad or (third is not None and third.requires_grad)
        )
    except AttributeError:
        return False  # Not a tensor: the operator will say which argument.


def _linear_into(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> Tensor:
    if is_grad_enabled() and (
        _any_requires_grad(x, weight, bias) or getattr(out, "requires_grad", False)
    ):
        raise RuntimeError(
            "solgemm: out is given, but an argument requires a gradient; "
            "drop out, or call under torch.no_grad()"
        )
    operators._linear_out.default(x, weight, bias, out)
    if not is_compiling():
        torch.autograd.graph.increment_version(out)
    return out


def _check_devices(weight: Tensor, **others: Tensor | None) -> None:
    # One meta tensor sends the whole call to the fake, which must not pass for a result.
    for name, tensor in others.items():
        if tensor is not None and tensor.device != weight.device:
            raise RuntimeError(
                f"solgemm: {name} is on {tensor.device}; expected {weight.device}, as weight"
            )


def _fake_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_devices(weight, x=x, bias=bias)
    return x.new_empty((*x.shape[:-1], *weight.shape[:-1]))


def _fake_swiglu(x: Tensor, weight: Tensor, up_weight: Tensor | None = None) -> Tensor:
    _check_devices(weight, x=x, up_weight=up_weight)
    columns = weight.shape[0] // 2 if up_weight is None else weight.shape[0]
    return x.new_empty((*x.shape[:-1], columns))


def _fake_linear_out(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
    _check_devices(weight, x=x, bias=bias, out=out)


def _autocast(function: Callable[..., Tensor], device_type: str, *tensors: Tensor | None) -> Tensor:
    dtype = torch.get_autocast_dtype(device_type)

    def cast(tensor: Tensor | None) -> Tensor | None:
        if tensor is None or not tensor.is_floating_point() or tensor.dtype is torch.float64:
            return tensor
        return tensor.to(dtype)

    # Never with constant_weights: a cast writes the weight just before it is read.
    with torch.autocast(device_type, enabled=False):
        return function(*map(cast, tensors))


_library = torch.library.Library("solgemm", "FRAGMENT")


def _register(
    function: Callable[..., Tensor], fake: _Operator, backward: Callable[..., _gradients.Gradients]
) -> None:
    name = function.__name__
    without_gradients = (f"_{name}_inference", f"_{name}_constant")
    for operator in (name, *without_gradients):
        torch.library.register_fake(f"solgemm::{operator}", fake, lib=_library)
        # PyTorch skips these keys outside autocast regions, so they cost other calls nothing.
        _library.impl(operator, partial(_autocast, function, "cpu"), "AutocastCPU")
        _library.impl(operator, partial(_autocast, function, "cuda"), "AutocastCUDA")
    torch.library.register_autograd(
        f"solgemm::{name}", backward, setup_context=_gradients.save_inputs, lib=_library
    )
    for operator in without_gradients:
        _library.impl(operator, torch.library.fallthrough_kernel, "Autograd")
        # Under vmap a tensor hides that it requires a gradient.
        _library.impl(operator, getattr(operators, name).default, "FuncTorchBatched")


_register(linear, _fake_linear, _gradients.linear_backward)
_register(swiglu, _fake_swiglu, _gradients.swiglu_backward)
torch.library.register_fake("solgemm::_linear_out", _fake_linear_out, lib=_library)
