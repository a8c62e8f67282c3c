"""The operators that PyTorch sees.

`linear`, `swiglu` and `geglu` have the functions' arguments, and stand in exported programs. Each
is one call of `_product`, which alone has the rules for devices, fakes, gradients and batching.
"""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

import math
from collections.abc import Sequence
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, get_proxy_slot
from torch.utils.flop_counter import register_flop_formula

from solgemm._native import operators
from solgemm._ops import gradients, launch
from solgemm._ops.activations import gelu_name
from solgemm._ops.registration import check_devices, define, define_public, library
from solgemm._weights import buffer
from solgemm._weights.tensor import PackedWeight, as_operands, dense_values

_LINEAR = "Tensor x, Tensor weight, Tensor? bias=None"
_GATED = "Tensor x, Tensor weight, Tensor? up_weight=None"


def _fake_product(
    x: Tensor, weight: Tensor, up_weight: Tensor | None, bias: Tensor | None, **options: Any
) -> list[Tensor]:
    check_devices(weight=weight, x=x, up_weight=up_weight, bias=bias)
    halved = bool(options.get("activation")) and up_weight is None
    shape = launch.result_shape(x.shape, options.get("packed_shape") or weight.shape, halved)
    as_float32 = launch.output_option(options.get("out_dtype"), x)
    result = x.new_empty(shape, dtype=torch.float32 if as_float32 else None)
    return [result, *(x.new_empty(shape) for _ in range(2 if options.get("preactivations") else 0))]


def _fake_gemm(x: Tensor, weight: Tensor, out: Tensor, third: Tensor | None, *_: Any) -> int:
    check_devices(weight=weight, x=x, bias_or_up_weight=third, out=out)
    return 0


def _batched_product(
    info: Any, dims: Sequence[int | None], *tensors: Any, **options: Any
) -> tuple[list[Tensor], list[int]]:
    x, *others = (t if d is None else t.movedim(d, 0) for t, d in zip(tensors, dims, strict=True))
    if all(dim is None for dim in dims[1:]):
        results = operators._product(x, *others, **options)
        return results, [0] * len(results)
    options.pop("constant_weights", None)  # they may be copied here
    calls = (
        [t if d is None else t[index].contiguous() for t, d in zip((x, *others), dims, strict=True)]
        for index in range(info.batch_size)
    )
    each = [operators._product(*call, **options) for call in calls]
    return [torch.stack(results) for results in zip(*each, strict=True)], [0] * len(each[0])


def _traced_product(
    mode: ProxyTorchDispatchMode, operator: Any, types: Any, tensors: Any, options: Any
) -> Any:
    """Keeps constant_weights only for weights that the graph is given, as it orders the rest."""
    weights = [get_proxy_slot(w, mode.tracer, None) for w in tensors[1:3] if w is not None]
    if not all(weight is None or _is_given(weight.proxy.node) for weight in weights):
        options = options | {"constant_weights": False}
    return mode.__torch_dispatch__(operator, types, tensors, options)


def _packed_product(kind: type, operator: Any, types: Any, tensors: Any, options: Any) -> Any:
    x, weight, up_weight, bias = tensors
    weight, up_weight, shape = as_operands(weight, up_weight)
    # A temporary has only just been written.
    form = {"packed_shape": shape} if shape else {"constant_weights": False}
    return operator(dense_values(x), weight, up_weight, dense_values(bias), **options | form)


def _is_given(node: Any) -> bool:
    while isinstance(node, fx.Node) and (
        node.target is getitem or getattr(node.target, "is_view", False)
    ):
        node = node.args[0]
    return node.op in ("placeholder", "get_attr")


def _flops(
    x: Sequence[int], weight: Sequence[int], *shapes: Any, out_shape: Any, **options: Any
) -> int:
    return (4 if options.get("activation") else 2) * math.prod(out_shape[0]) * x[-1]


def _linear_out(
    x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor, **options: Any
) -> None:
    launch.product_operator(x, weight, None, bias, out=out, **options)


def _fake_linear_out(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor, **_: Any) -> None:
    check_devices(weight=weight, x=x, bias=bias, out=out)


def _linear_out_flops(x: Sequence[int], weight: Sequence[int], *_: Any, **__: Any) -> int:
    return 2 * math.prod(x[:-1]) * math.prod(weight)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    return operators._product(x, weight, None, bias, **options)[0]


def _swiglu(x: Tensor, weight: Tensor, up_weight: Tensor | None = None, **options: Any) -> Any:
    return operators._product(x, weight, up_weight, None, activation="silu", **options)[0]


def _geglu(
    x: Tensor,
    weight: Tensor,
    up_weight: Tensor | None = None,
    approximate: str = "none",
    **options: Any,
) -> Any:
    activation = gelu_name(approximate)
    return operators._product(x, weight, up_weight, None, activation=activation, **options)[0]


define(
    "_product(Tensor x, Tensor weight, Tensor? up_weight, Tensor? bias, *, str? activation=None, "
    "ScalarType? out_dtype=None, bool constant_weights=False, int[] packed_shape=[], "
    "bool preactivations=False, int? sm_limit=None) -> Tensor[]",
    launch.product_operator,
    _fake_product,
)
library.impl("_product", gradients.autograd_kernel, "Autograd", with_keyset=True)
torch.library.register_vmap("solgemm::_product", _batched_product, lib=library)
torch.library.register_torch_dispatch(
    "solgemm::_product", ProxyTorchDispatchMode, _traced_product, lib=library
)
torch.library.register_torch_dispatch(
    "solgemm::_product", PackedWeight, _packed_product, lib=library
)
register_flop_formula(operators._product)(_flops)

define(
    "_linear_out(Tensor x, Tensor weight, Tensor? bias, Tensor(a!) out, *, "
    "ScalarType? out_dtype=None, int? sm_limit=None) -> ()",
    _linear_out,
    _fake_linear_out,
)
register_flop_formula(operators._linear_out)(_linear_out_flops)

# `after` is not read. It stops a compiler from moving the call earlier, and keeping its result.
define(
    "_unpack(Tensor buffer, int[] shape, Tensor? after) -> Tensor",
    lambda packed, shape, after: buffer.unpack(packed, shape),
    lambda packed, shape, after: packed.new_empty(shape, dtype=torch.bfloat16),
)
define(
    "_begin_writes(Tensor buffer) -> Tensor",
    buffer.begin_compiled_writes,
    lambda packed: packed.new_empty(1),
)
define(
    "_packed_like(Tensor weight, Tensor token, SymInt size) -> Tensor",
    buffer.packed_like,
    lambda weight, token, size: token.new_empty(size),
    torch.Tag.cudagraph_unsafe,  # packing waits for the GPU
)

for _name in ("_gemm", "_gemm_keeping"):
    library.impl(_name, _fake_gemm, "Meta")
    library.impl(_name, torch.library.fallthrough_kernel, "Autograd")

_OPTIONS = "bool constant_weights=False, int? sm_limit=None"
define_public(f"linear({_LINEAR}, *, ScalarType? out_dtype=None, {_OPTIONS}) -> Tensor", _linear)
define_public(f"swiglu({_GATED}, *, {_OPTIONS}) -> Tensor", _swiglu)
define_public(f"geglu({_GATED}, *, str approximate='none', {_OPTIONS}) -> Tensor", _geglu)
