"""The bytes of a packed matrix, or of a stack of experts' matrices, as a plain tensor.

A buffer never moves or changes its size, since compilers and CUDA graphs rely on both. A pool of
masks that it has no room for goes to a spill: a second tensor, whose address the buffer holds.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from solgemm._native import operators
from solgemm._weights import graphs

_LEDGER = "_solgemm_ledger"


def _nothing() -> None:
    return None


@dataclass
class Ledger:
    """What goes with a buffer's storage, whichever tensor it is reached through."""

    spills: tuple[Tensor | None, ...] = ()  # of the latest write, or compiled graph's writes
    earlier_spills: tuple[Tensor | None, ...] = ()  # which that graph may still be reading
    expert_spills: dict[int, Tensor | None] = field(default_factory=dict)  # of writes since then
    owner: Callable[[], Any] = _nothing  # a weak reference to its Memory
    mirror: Callable[[], Tensor | None] = _nothing  # dense memory that older graphs may read


def ledger_of(buffer: Tensor) -> Ledger:
    ledger: Ledger = vars(buffer.untyped_storage()).setdefault(_LEDGER, Ledger())
    return ledger


def note_capture(buffer: Tensor) -> None:
    if (owner := ledger_of(buffer).owner()) is not None:
        owner.note_capture()


def mirror_into(buffer: Tensor, dense: Tensor) -> None:
    """Every later write also goes to `dense`, for as long as someone else keeps that."""
    ledger_of(buffer).mirror = weakref.ref(dense)


def spilled_bytes(buffer: Tensor) -> int:
    ledger = ledger_of(buffer)
    spills = *(ledger.spills or ledger.earlier_spills), *ledger.expert_spills.values()
    return sum(each.nbytes for each in spills if each is not None)


def empty_for(weight: Tensor) -> Tensor:
    """A buffer with room for these values."""
    needed = operators._packed_size(_for_packing(weight))
    # Steps of 1/32 bit a weight give layers of one shape few sizes, so they share compiled code.
    # One step ends at 12.1 bits, so that rounding takes no trained weight past them.
    step, usual = max(weight.numel() // 256, 1), weight.numel() * 121 // 80
    return weight.new_empty(needed + (usual - needed) % step, dtype=torch.uint8)


def pack(weight: Tensor, buffer: Tensor | None = None) -> Tensor:
    """Into a new buffer, or one that `empty_for` gave."""
    weight = _for_packing(weight)
    buffer = empty_for(weight) if buffer is None else buffer
    operators._pack_into(weight, buffer)
    return buffer


def spill_size(weight: Tensor, buffer: Tensor) -> int:
    size: int = operators._spill_size(_for_packing(weight), buffer)
    return size


def repack(weight: Tensor, buffer: Tensor, spill_bytes: int | None = None) -> None:
    """Writes any values in place or, if memory runs out, nothing."""
    ledger = ledger_of(buffer)
    ledger.spills, ledger.earlier_spills = (_write(weight, buffer, ledger, spill_bytes),), ()
    ledger.expert_spills = {}


def repack_experts(weights: Tensor, buffer: Tensor, experts: range, total: int) -> None:
    """As `repack`, for some of a stack's experts, at their cost alone."""
    ledger, weights = ledger_of(buffer), _for_packing(weights)
    matrices = dict(zip(experts, weights, strict=True))
    sizes = {e: operators._spill_size(matrix, buffer, e, total) for e, matrix in matrices.items()}
    spills = {expert: buffer.new_empty(size) for expert, size in sizes.items() if size}
    if (mirror := ledger.mirror()) is not None:
        mirror[experts.start : experts.stop] = weights
    for expert, matrix in matrices.items():
        operators._pack_into(matrix, buffer, spills.get(expert), expert, total)
        ledger.expert_spills[expert] = spills.get(expert)


def begin_compiled_writes(buffer: Tensor) -> Tensor:
    """Returns a token that leads to the buffer's ledger.

    A compiled graph packs into temporaries, and copies the last into the buffer. Their spills must
    outlive them.
    """
    ledger, token = ledger_of(buffer), buffer.new_empty(1)
    ledger.earlier_spills = (
        *(ledger.spills or ledger.earlier_spills),
        *ledger.expert_spills.values(),
    )
    ledger.spills, ledger.expert_spills = (), {}
    vars(token.untyped_storage())[_LEDGER] = ledger
    return token


def packed_like(weight: Tensor, token: Tensor, size: int) -> Tensor:
    ledger, result = ledger_of(token), token.new_empty(size)
    ledger.spills += (_write(weight, result, ledger),)
    return result


def _write(
    weight: Tensor, buffer: Tensor, ledger: Ledger, spill_bytes: int | None = None
) -> Tensor | None:
    weight = _for_packing(weight)
    size = spill_size(weight, buffer) if spill_bytes is None else spill_bytes
    spill = buffer.new_empty(size) if size else None
    if (mirror := ledger.mirror()) is not None:
        mirror.copy_(weight)
    operators._pack_into(weight, buffer, spill)
    return spill


def unpack(buffer: Tensor, shape: Sequence[int], experts: range | None = None) -> Tensor:
    """All of it, or those experts of a stack."""
    if graphs.is_capturing(buffer):
        note_capture(buffer)
    if experts is None:
        weight = buffer.new_empty(shape, dtype=torch.bfloat16)
        operators._unpack_into(buffer, weight)
        return weight
    weights = buffer.new_empty((len(experts), *shape[1:]), dtype=torch.bfloat16)
    for expert, matrix in zip(experts, weights, strict=True):
        operators._unpack_into(buffer, matrix, expert, shape[0])
    return weights


def _for_packing(weight: Tensor) -> Tensor:
    if graphs.is_capturing(weight):
        raise RuntimeError("solgemm: packing waits for the GPU, so a CUDA graph cannot capture it")
    has_rows = weight.dim() == 2 and weight.stride(1) == 1 and weight.stride(0) >= weight.shape[1]
    return weight if has_rows else weight.contiguous()
