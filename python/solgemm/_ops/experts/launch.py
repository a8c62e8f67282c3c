"""Runs a layer on plain tensors. Its result and its scratch are allocated here, by PyTorch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.cuda import is_current_stream_capturing

from solgemm._native import operators
from solgemm._ops.activations import expert_activation
from solgemm._ops.launch import MAY_BE_CAPTURED, NEEDS_PLAINER_LAYOUT, empty_beside, sm_limit_of
from solgemm._torch import unwrapped
from solgemm._weights.buffer import note_capture
from solgemm._weights.memory import Shape

_experts_into = unwrapped(operators._experts_into.default)


def layer(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    ids: Tensor,
    weights: Tensor,
    activation: str = "silu",
    gate_up_shape: Sequence[int] = (),
    down_shape: Sequence[int] = (),
    sm_limit: int | None = None,
    preactivations: Tensor | None = None,
) -> Tensor:
    """A stack that has a shape here is a buffer that holds packed experts of that shape."""
    scratch_bytes = _scratch_bytes(ids.shape, tuple(down_shape) or down.shape)
    out = empty_beside(x, x.shape, x.dtype)
    scratch = empty_beside(x, (scratch_bytes,), torch.uint8)
    options = expert_activation(activation).number, sm_limit_of(sm_limit or 0)
    shapes = gate_up_shape, down_shape
    others = gate_up, down, ids, weights, out, scratch, *options, *shapes, preactivations
    left_to_do = _experts_into(x, *others)
    if left_to_do == NEEDS_PLAINER_LAYOUT:
        left_to_do = _experts_into(x.clone(memory_format=torch.contiguous_format), *others)
    if left_to_do == MAY_BE_CAPTURED and is_current_stream_capturing():
        note_capture(gate_up)
        note_capture(down)
    return out


def layer_operator(*tensors: Tensor, keeps: bool = False, **options: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
    """The same with the operator's arguments. It also returns the preactivations, if it `keeps`."""
    x, gate_up, down, ids, weights = tensors
    kept = empty_preactivations(x, options.get("gate_up_shape") or gate_up.shape, ids, keeps)
    result = layer(
        x, gate_up, down, ids, weights, **options, preactivations=kept if keeps else None
    )
    return result, kept


def empty_preactivations(
    x: Tensor, gate_up_shape: Sequence[int], ids: Tensor, keeps: bool
) -> Tensor:
    """Never fails, so that the library can say what is wrong with a shape."""
    return x.new_empty((ids.numel(), *gate_up_shape[1:2]) if keeps else 0)


@lru_cache(maxsize=4096)
def _scratch_bytes(ids_shape: Shape, down_shape: Shape) -> int:
    size: int = operators._experts_scratch_size(ids_shape, down_shape)
    return size
