"""The public functions.

A plain eager call goes straight to the library. Any other is an operator's, so that PyTorch can
transform, cast, batch, trace or count it.
"""

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

from solgemm import _library  # noqa: F401  (defines the operators)
from solgemm._activations import gelu_name
from solgemm._gradients import recorded_product
from solgemm._launch import CONSTANT_WEIGHTS, GATES, output_option, product
from solgemm._native import operators
from solgemm._packed import PackedWeight, as_operands, unpack

_PLAIN = (Tensor, Parameter)
_UNTUNED_KERNELS = ("cpu", "portable")


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """Returns `x @ weight.T + bias`, as `torch.nn.functional.linear` does.

    Args:
        x: `[..., K]`, with any strides.
        weight: `[N, K]` or `[K]`, float16 or bfloat16, with contiguous rows, or packed. It is never
            copied.
        bias: `[N]` or a single value, added before the result is rounded.
        out: Receives the result, and must have its shape and type. As with PyTorch's own `out=`,
            the call then has no gradient and ignores autocast.
        out_dtype: `torch.float32` gives the sums as they are, never rounded to 16 bits.
        constant_weights: A promise that no work queued on the stream writes the weights, so that
            the kernel may start to read them before the one before it ends.
    """
    if out is not None:
        return _linear_into(x, weight, bias, out, out_dtype)
    if is_compiling() or not _is_plain_inference(x, weight, bias):
        if _is_plain_training(x, weight, bias):
            return recorded_product(x, weight, None, bias, out_dtype=out_dtype)
        result: Tensor = operators.linear.default(
            x, weight, bias, out_dtype=out_dtype, constant_weights=constant_weights
        )
        return result
    options = CONSTANT_WEIGHTS if constant_weights else 0
    if out_dtype is not None:
        options |= output_option(out_dtype, x)
    if type(weight) is PackedWeight:
        return _packed_linear(x, weight, bias, options)
    return product(x, weight, bias, options)


def swiglu(
    x: Tensor, weight: Tensor, up_weight: Tensor | None = None, *, constant_weights: bool = False
) -> Tensor:
    """Returns `silu(x @ gate.T) * (x @ up.T)`, of shape `[..., I]`, from one kernel.

    Args:
        x: `[..., K]`, with any strides.
        weight: `[2 * I, K]` with the gate half first, or the gate's `[I, K]` alone; float16 or
            bfloat16, with contiguous rows, or packed. It is never copied.
        up_weight: `[I, K]`, if `weight` is the gate's alone.
        constant_weights: As for `linear`.
    """
    if is_compiling() or not _is_plain_inference(x, weight, up_weight):
        if _is_plain_training(x, weight, up_weight):
            return recorded_product(x, weight, up_weight, None, activation="silu")
        result: Tensor = operators.swiglu.default(
            x, weight, up_weight, constant_weights=constant_weights
        )
        return result
    return _gated(x, weight, up_weight, "silu", constant_weights)


def geglu(
    x: Tensor,
    weight: Tensor,
    up_weight: Tensor | None = None,
    *,
    approximate: str = "none",
    constant_weights: bool = False,
) -> Tensor:
    """As `swiglu`, with `torch.nn.functional.gelu`; `approximate` is "none" or "tanh"."""
    if is_compiling() or not _is_plain_inference(x, weight, up_weight):
        if _is_plain_training(x, weight, up_weight):
            return recorded_product(x, weight, up_weight, None, activation=gelu_name(approximate))
        result: Tensor = operators.geglu.default(
            x, weight, up_weight, approximate=approximate, constant_weights=constant_weights
        )
        return result
    return _gated(x, weight, up_weight, gelu_name(approximate), constant_weights)


def supports(weight: Tensor) -> bool:
    """Whether a tuned kernel serves this weight where it lies, packed or dense."""
    if not isinstance(weight, Tensor):
        raise TypeError(f"solgemm: weight is a {type(weight).__name__}; expected a tensor")
    shape: tuple[int, ...] = ()
    if type(weight) is PackedWeight and weight._is_matrix:
        shape, weight = weight._matrix_shape, weight._buffer
    if type(weight).__torch_dispatch__ is not Tensor.__torch_dispatch__ or not weight.is_cuda:
        return False  # fake, sharded, quantised and so on
    try:
        with torch._C._DisableTorchDispatch():
            return operators._kernel_name(weight, *shape) not in _UNTUNED_KERNELS
    except RuntimeError:
        return False


def _is_plain_inference(x: Tensor, weight: Tensor, third: Tensor | None) -> bool:
    return not (
        type(x) not in _PLAIN
        or (type(weight) not in _PLAIN and type(weight) is not PackedWeight)
        or (third is not None and type(third) not in _PLAIN and type(third) is not PackedWeight)
        or (is_grad_enabled() and _any_requires_grad(x, weight, third))
        or _is_intercepted(x, weight, third)
    )


def _is_plain_training(x: Tensor, weight: Tensor, third: Tensor | None) -> bool:
    """Of a call that is no plain inference."""
    return not (
        is_compiling()
        or type(x) not in _PLAIN
        or type(weight) not in _PLAIN
        or (third is not None and type(third) not in _PLAIN)
        or _is_intercepted(x, weight, third)
    )


def _is_intercepted(x: Tensor, weight: Tensor, third: Tensor | None) -> bool:
    return bool(
        forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or (_is_any_autocast_enabled() and not _have_autocast_dtype(x, weight, third))
    )


def _any_requires_grad(x: Tensor, weight: Tensor, third: Tensor | None) -> bool:
    return x.requires_grad or weight.requires_grad or (third is not None and third.requires_grad)


def _have_autocast_dtype(x: Tensor, weight: Tensor, third: Tensor | None) -> bool:
    dtype = torch.get_autocast_dtype("cuda" if x.is_cuda else "cpu")
    return x.dtype is weight.dtype is dtype and (third is None or third.dtype is dtype)


def _packed_linear(
    x: Tensor, weight: PackedWeight, bias: Tensor | None, options: int, out: Tensor | None = None
) -> Tensor:
    if weight._is_matrix:
        return product(x, weight._buffer, bias, options, weight._matrix_shape, out)
    return product(x, unpack(weight), bias, options & ~CONSTANT_WEIGHTS, out=out)


def _gated(
    x: Tensor, weight: Tensor, up_weight: Tensor | None, activation: str, constant: bool
) -> Tensor:
    shape: tuple[int, ...] = ()
    if type(weight) is PackedWeight or type(up_weight) is PackedWeight:
        weight, up_weight, shape = as_operands(weight, up_weight)
        constant = constant and bool(shape)  # a temporary has only just been written
    options = GATES[activation] | (CONSTANT_WEIGHTS if constant else 0)
    return product(x, weight, up_weight, options, shape)


def _linear_into(
    x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor, out_dtype: torch.dtype | None
) -> Tensor:
    tensors = [tensor for tensor in (x, weight, bias, out) if isinstance(tensor, Tensor)]
    if (is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)) or (
        forward_ad._current_level >= 0
        and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)
    ):
        raise RuntimeError(
            "solgemm: out is given, but an argument requires a gradient; "
            "drop out, or call under torch.no_grad()"
        )
    if is_compiling() or type(out) not in _PLAIN or not _is_plain_inference(x, weight, bias):
        operators._linear_out.default(x, weight, bias, out, out_dtype=out_dtype)
    elif type(weight) is PackedWeight:
        _packed_linear(x, weight, bias, output_option(out_dtype, x), out)
    else:
        product(x, weight, bias, output_option(out_dtype, x), out=out)
    if not is_compiling():
        torch.autograd.graph.increment_version(out)
    return out
