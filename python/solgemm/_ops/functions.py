"""The public functions.

A plain eager call goes straight to the library. Any other is an operator's, so that PyTorch can
transform, cast, batch, trace or count it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

from solgemm import _torch
from solgemm._native import operators
from solgemm._ops import kernels
from solgemm._ops import operators as _definitions  # noqa: F401
from solgemm._ops.activations import gelu_name
from solgemm._ops.gradients import recorded_product
from solgemm._ops.launch import CONSTANT_WEIGHTS, GATES, output_option, product, sm_limit_option
from solgemm._torch import has_autocast, is_intercepted
from solgemm._weights.tensor import FUNCTIONS, PackedWeight, as_operands, dense_values

PLAIN = (Tensor, Parameter)
PLAIN_OR_PACKED = (*PLAIN, PackedWeight)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    constant_weights: bool = False,
    sm_limit: int | None = None,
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
        sm_limit: The most SMs that the kernel may take, on a GPU that other kernels share. It never
            changes the result. If None or 0, SOLGEMM_SM_LIMIT in the environment decides.
    """
    if out is not None:
        return _linear_into(x, weight, bias, out, out_dtype, sm_limit)
    return multiply(x, weight, bias, None, out_dtype, constant_weights, sm_limit)


def swiglu(
    x: Tensor,
    weight: Tensor,
    up_weight: Tensor | None = None,
    *,
    constant_weights: bool = False,
    sm_limit: int | None = None,
) -> Tensor:
    """Returns `silu(x @ gate.T) * (x @ up.T)`, of shape `[..., I]`, from one kernel.

    Args:
        x: `[..., K]`, with any strides.
        weight: `[2 * I, K]` with the gate half first, or the gate's `[I, K]` alone; float16 or
            bfloat16, with contiguous rows, or packed. It is never copied.
        up_weight: `[I, K]`, if `weight` is the gate's alone.
        constant_weights: As for `linear`.
        sm_limit: As for `linear`.
    """
    return multiply(x, weight, up_weight, "silu", None, constant_weights, sm_limit)


def geglu(
    x: Tensor,
    weight: Tensor,
    up_weight: Tensor | None = None,
    *,
    approximate: str = "none",
    constant_weights: bool = False,
    sm_limit: int | None = None,
) -> Tensor:
    """As `swiglu`, with `torch.nn.functional.gelu`; `approximate` is "none" or "tanh"."""
    return multiply(x, weight, up_weight, gelu_name(approximate), None, constant_weights, sm_limit)


def supports(weight: Tensor) -> bool:
    """Whether a tuned kernel serves this weight or stack well where it lies, packed or dense."""
    if not isinstance(weight, Tensor):
        raise TypeError(f"solgemm: weight is a {type(weight).__name__}; expected a tensor")
    if weight.dim() == 3:
        return _supports_stack(weight)
    shape: tuple[int, ...] = ()
    if type(weight) is PackedWeight and weight._memory.is_packed and weight._is_matrix:
        shape, weight = weight._matrix_shape, weight._buffer
    elif type(weight) is PackedWeight and not weight._memory.is_packed:
        weight = weight._values()
    if type(weight).__torch_dispatch__ is not Tensor.__torch_dispatch__ or not weight.is_cuda:
        return False  # fake, sharded, quantised and so on
    try:
        with _torch.without_dispatch():
            kernel = operators._kernel_name(weight, *shape)
    except RuntimeError:
        return False
    return kernel not in kernels.UNTUNED and not _loses(kernel, (shape or weight.shape)[-1])


def fits_experts(shape: Sequence[int]) -> bool:
    experts, rows, columns = shape
    return 0 < experts <= 1024 and all(side > 0 and side % 8 == 0 for side in (rows, columns))


def is_one_tall_matrix(stack: Tensor) -> bool:
    """Whether TMA can read it so: with aligned rows, and experts whole groups of rows apart."""
    expert, row, column = stack.stride()
    is_aligned = column == 1 and row > 0 and row % 8 == stack.storage_offset() % 8 == 0
    return is_aligned and expert % (8 * row) == 0


def _supports_stack(stack: Tensor) -> bool:
    if not (isinstance(stack, PLAIN_OR_PACKED) and stack.is_cuda and fits_experts(stack.shape)):
        return False
    try:
        return (
            is_one_tall_matrix(stack) and kernels.kernel_of(stack.device, stack.dtype) == "hopper"
        )
    except RuntimeError:
        return False


def _loses(kernel: str, k: int) -> bool:
    """To cuBLAS, at most batch sizes: if K is one MMA's, or short with rows off their sectors."""
    return kernel == "hopper" and (k <= 16 or (k % 16 != 0 and k < 2048))


def multiply(
    x: Tensor,
    weight: Tensor,
    third: Tensor | None,
    activation: str | None,
    out_dtype: torch.dtype | None,
    constant_weights: bool,
    sm_limit: int | None,
    out: Tensor | None = None,
) -> Tensor:
    """Chooses the operator, training or inference. `third` is the bias, or a gate's up weight."""
    if (
        is_compiling()
        or type(x) not in PLAIN
        or type(weight) not in PLAIN_OR_PACKED
        or (third is not None and type(third) not in PLAIN_OR_PACKED)
        or (out is not None and type(out) not in PLAIN)
        or is_intercepted()
        or (has_autocast() and not _have_autocast_dtype(x, weight, third))
    ):
        return _by_operator(
            x, weight, third, activation, out_dtype, constant_weights, sm_limit, out
        )
    is_packed = type(weight) is PackedWeight or type(third) is PackedWeight
    if is_grad_enabled() and (
        x.requires_grad or weight.requires_grad or (third is not None and third.requires_grad)
    ):
        if is_packed:
            return _by_operator(
                x, weight, third, activation, out_dtype, constant_weights, sm_limit, out
            )
        up_weight, bias = (third, None) if activation else (None, third)
        return recorded_product(
            x,
            weight,
            up_weight,
            bias,
            activation=activation,
            out_dtype=out_dtype,
            sm_limit=sm_limit,
        )
    options = GATES[activation] if activation else 0
    if out_dtype is not None:
        options |= output_option(out_dtype, x)
    if sm_limit is not None:
        options |= sm_limit_option(sm_limit)
    shape: tuple[int, ...] = ()
    if is_packed and activation:
        weight, third, shape = as_operands(weight, third)
    elif is_packed:
        (weight, _, shape), third = as_operands(weight, None), dense_values(third)
    if constant_weights and (shape or not is_packed):  # a temporary has only just been written
        options |= CONSTANT_WEIGHTS
    return product(x, weight, third, options, shape, out)


def _by_operator(
    x: Tensor,
    weight: Tensor,
    third: Tensor | None,
    activation: str | None,
    out_dtype: torch.dtype | None,
    constant_weights: bool,
    sm_limit: int | None,
    out: Tensor | None,
) -> Tensor:
    if out is not None:
        operators._linear_out.default(x, weight, third, out, out_dtype=out_dtype, sm_limit=sm_limit)
        return out
    options: dict[str, object] = {"constant_weights": constant_weights, "sm_limit": sm_limit}
    if activation is None:
        result: Tensor = operators.linear.default(x, weight, third, out_dtype=out_dtype, **options)
    elif activation == "silu":
        result = operators.swiglu.default(x, weight, third, **options)
    else:
        approximate = "none" if activation == "gelu" else "tanh"
        result = operators.geglu.default(x, weight, third, approximate=approximate, **options)
    return result


def _have_autocast_dtype(x: Tensor, weight: Tensor, third: Tensor | None) -> bool:
    dtype = torch.get_autocast_dtype("cuda" if x.is_cuda else "cpu")
    return x.dtype is weight.dtype is dtype and (third is None or third.dtype is dtype)


def _linear_into(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    out: Tensor,
    out_dtype: torch.dtype | None,
    sm_limit: int | None,
) -> Tensor:
    tensors = [tensor for tensor in (x, weight, bias, out) if isinstance(tensor, Tensor)]
    if (is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)) or (
        _torch.in_forward_ad()
        and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)
    ):
        raise RuntimeError(
            "solgemm: out is given, but an argument requires a gradient; "
            "drop out, or call under torch.no_grad()"
        )
    multiply(x, weight, bias, None, out_dtype, False, sm_limit, out)
    if not is_compiling():
        torch.autograd.graph.increment_version(out)
    return out


def _functional_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        isinstance(weight, PackedWeight)
        and weight._is_matrix
        and type(input) in _torch.PLAIN_TENSORS
        and input.layout is torch.strided
        and not input.is_nested
        and (bias is None or bias.dim() <= 1)
    ):
        return linear(input, weight, bias)
    with _torch.without_function():
        return F.linear(input, weight, bias)


FUNCTIONS[F.linear] = _functional_linear
