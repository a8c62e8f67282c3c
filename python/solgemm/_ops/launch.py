"""Runs the library on plain tensors. Whatever a call needs is allocated here, by PyTorch."""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral

import torch
from torch import Tensor
from torch.cuda import is_current_stream_capturing

from solgemm._native import operators
from solgemm._ops.activations import ACTIVATIONS
from solgemm._torch import current_gpu, empty_strided_cpu, empty_strided_cuda, unwrapped
from solgemm._weights.buffer import note_capture
from solgemm._weights.memory import Shape, contiguous_strides

# The options of a product are one number, as in the binding.
CONSTANT_WEIGHTS = 1
FLOAT32 = 2
_SM_LIMIT_UNIT = 4
_LARGEST_SM_LIMIT = 2**16 - 1
_GATED = _SM_LIMIT_UNIT << 16  # or more
GATES = {name: _GATED * activation.epilogue for name, activation in ACTIVATIONS.items()}
# What the binding leaves to do, if anything.
NEEDS_PLAINER_LAYOUT = 1
MAY_BE_CAPTURED = 2

_ALIGNED_ELEMENTS = 8
_gemm = unwrapped(operators._gemm.default)
_gemm_keeping = unwrapped(operators._gemm_keeping.default)


def product(
    x: Tensor,
    weight: Tensor,
    third: Tensor | None,
    options: int,
    packed_shape: Shape = (),
    out: Tensor | None = None,
    preactivations: Sequence[Tensor] = (),
) -> Tensor:
    """`third` is the bias, or the up weight if the options have a gate.

    With a `packed_shape`, the weights are buffers that hold packed matrices of that shape.
    """
    if out is None:
        halved = third is None and options >= _GATED
        shape = _known_result_shape(x.shape, packed_shape or weight.shape, halved)
        out = empty_beside(x, shape, torch.float32 if options & FLOAT32 else x.dtype)
    gemm = _gemm_keeping if preactivations else _gemm
    rest = (*preactivations, *packed_shape) if preactivations else packed_shape
    if rest:
        left_to_do = gemm(x, weight, out, third, options, *rest)
    else:  # a call with * builds a list and a tuple
        left_to_do = gemm(x, weight, out, third, options)
    if not left_to_do:
        return out
    if left_to_do == NEEDS_PLAINER_LAYOUT:
        if options < _GATED and third is not None:
            third = third.expand((packed_shape or weight.shape)[:-1] or 1).contiguous()
        target = out if out.is_contiguous() else out.new_empty(out.shape)
        left_to_do = gemm(_aligned_copy(x), weight, target, third, options, *rest)
        if target is not out:
            out.copy_(target)
    if left_to_do == MAY_BE_CAPTURED and is_current_stream_capturing():
        note_capture(weight)
        if options >= _GATED and third is not None:
            note_capture(third)
    return out


def product_operator(
    x: Tensor,
    weight: Tensor,
    up_weight: Tensor | None,
    bias: Tensor | None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    constant_weights: bool = False,
    packed_shape: Sequence[int] = (),
    preactivations: bool = False,
    sm_limit: int | None = None,
    out: Tensor | None = None,
) -> list[Tensor]:
    """The same with the operator's arguments. Returns the result, then gate and up if asked."""
    if x is None or weight is None:
        raise RuntimeError(f"solgemm: {'x' if x is None else 'weight'} is None; expected a tensor")
    packed_shape = tuple(packed_shape)
    options = output_option(out_dtype, x) | (CONSTANT_WEIGHTS if constant_weights else 0)
    if sm_limit is not None:
        options |= sm_limit_option(sm_limit)
    if activation is None:
        return [product(x, weight, bias, options, packed_shape, out)]
    kept = []
    if preactivations:
        shape = result_shape(x.shape, packed_shape or weight.shape, up_weight is None)
        kept = [x.new_empty(shape), x.new_empty(shape)]
    options |= GATES[activation]
    return [product(x, weight, up_weight, options, packed_shape, out, kept), *kept]


def result_shape(x_shape: Shape, weight_shape: Sequence[int], halved: bool) -> Shape:
    """Never fails, so that the library can say what is wrong with a shape."""
    if len(weight_shape) != 2 or not x_shape:
        return (*x_shape[:-1],)
    return (*x_shape[:-1], weight_shape[0] // 2 if halved else weight_shape[0])


_known_result_shape = lru_cache(maxsize=4096)(result_shape)


def empty_beside(x: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    # Compiled graphs allocate so, faster than new_empty, but only on the current device.
    empty: Tensor
    if x.is_cuda and x.get_device() == current_gpu():
        empty = empty_strided_cuda(*_contiguous_layout(shape), dtype)
    elif x.is_cpu:
        empty = empty_strided_cpu(*_contiguous_layout(shape), dtype)
    else:
        empty = x.new_empty(shape, dtype=dtype)
    return empty


@lru_cache(maxsize=4096)
def _contiguous_layout(shape: Shape) -> tuple[Shape, Shape]:
    return tuple(shape), contiguous_strides(shape)


def output_option(out_dtype: torch.dtype | None, x: Tensor) -> int:
    if out_dtype not in (None, torch.float32, x.dtype):
        raise RuntimeError(f"solgemm: out_dtype is {out_dtype}; expected torch.float32 or x's type")
    return FLOAT32 if out_dtype is torch.float32 else 0


def sm_limit_option(sm_limit: int) -> int:
    return _SM_LIMIT_UNIT * sm_limit_of(sm_limit)


def sm_limit_of(sm_limit: int) -> int:
    if not isinstance(sm_limit, (int, Integral)) or sm_limit < 0:
        raise RuntimeError(f"solgemm: sm_limit is {sm_limit!r}; expected a number of SMs, or None")
    return min(int(sm_limit), _LARGEST_SM_LIMIT)


def _aligned_copy(x: Tensor) -> Tensor:
    *leading, columns = x.shape
    padded = columns + -columns % _ALIGNED_ELEMENTS
    return x.new_empty((*leading, padded))[..., :columns].copy_(x)
