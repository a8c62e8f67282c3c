"""`experts` stands in exported programs. It is one call of `_experts`, which has the rules."""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from solgemm._native import operators
from solgemm._ops.activations import expert_activation
from solgemm._ops.experts import gradients, launch
from solgemm._ops.registration import cast, check_devices, define, define_public, library
from solgemm._weights.tensor import PackedWeight, as_stack, dense_values

_TENSORS = "Tensor x, Tensor gate_up, Tensor down, Tensor ids, Tensor weights"


def _fake_into(
    x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor, *_: Any
) -> int:
    check_devices(gate_up=gate_up, x=x, down=down, ids=ids, weights=weights)
    return 0


def _fake(*tensors: Tensor, keeps: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
    _fake_into(*tensors)
    x, gate_up, _, ids, _ = tensors
    shape = options.get("gate_up_shape") or gate_up.shape
    return x.new_empty(x.shape), launch.empty_preactivations(x, shape, ids, keeps)


def _fake_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    *inputs, _, _, wanted = arguments
    return [t.new_empty(t.shape) for t, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]


def _packed(kind: type, operator: Any, types: Any, tensors: Any, options: Any) -> Any:
    x, gate_up, down, ids, weights = tensors
    (gate_up, gate_up_shape), (down, down_shape) = as_stack(gate_up), as_stack(down)
    shapes = {"gate_up_shape": gate_up_shape, "down_shape": down_shape}
    return operator(dense_values(x), gate_up, down, ids, dense_values(weights), **options | shapes)


def _flops(x: Any, gate_up: Any, down: Any, ids: Sequence[int], *_: Any, **options: Any) -> int:
    """As if every slot had an expert."""
    stacks = options.get("gate_up_shape") or gate_up, options.get("down_shape") or down
    return 2 * math.prod(ids) * sum(math.prod(stack[1:]) for stack in stacks)


def _autocast(dtype: torch.dtype, *tensors: Any) -> Sequence[Any]:
    *operands, ids, weights = tensors
    weights = weights if weights.dtype is dtype else cast(weights, torch.float32)
    return [*(cast(operand, dtype) for operand in operands), ids, weights]


def _experts(*tensors: Tensor, **options: Any) -> Any:
    expert_activation(options.get("activation", "silu"))  # so that a tracer refuses it too
    return operators._experts(*tensors, **options)[0]


define(
    f"_experts({_TENSORS}, *, str activation='silu', int[] gate_up_shape=[], int[] down_shape=[], "
    "int? sm_limit=None, bool keeps=False) -> (Tensor, Tensor)",
    launch.layer_operator,
    _fake,
)
library.impl("_experts", gradients.autograd_kernel, "Autograd", with_keyset=True)
torch.library.register_torch_dispatch("solgemm::_experts", PackedWeight, _packed, lib=library)
register_flop_formula(operators._experts)(_flops)

define(
    f"_experts_backward(Tensor grad, {_TENSORS}, Tensor? preactivations, str activation, "
    "bool[] wanted) -> Tensor[]",
    gradients.gradients,
    _fake_backward,
)
library.impl("_experts_into", _fake_into, "Meta")
library.impl("_experts_into", torch.library.fallthrough_kernel, "Autograd")

define_public(
    f"experts({_TENSORS}, *, str activation='silu', int? sm_limit=None) -> Tensor",
    _experts,
    _autocast,
)
