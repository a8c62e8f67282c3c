"""Where a packed weight's values are. All views of the weight share one Memory.

    packed ──lend──► lent ──pin──► dense for good
       ▲──settle──────┘

Lent memory is dense, so that others can write it at any time. It is packed again when it is next
multiplied by, if nobody else holds it then. Once its address is known outside, it is pinned.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from solgemm import _torch
from solgemm._native import operators
from solgemm._weights import buffer, graphs

Shape = tuple[int, ...]

_recently_assigned: "deque[weakref.ref[Memory]]" = deque(maxlen=2)


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(size or 1 for size in shape[dim + 1 :]) for dim in range(len(shape)))


class Memory:
    def __init__(self, tensor: Tensor, shape: Shape) -> None:
        """`tensor` is a buffer or dense weights of this shape; with no shape, it is any tensor."""
        self.tensor = tensor  # always this object, so that views and a compiler's guards follow it
        self.shape = shape
        self.is_real = type(tensor) is Tensor  # and not a tracer's stand-in
        self.is_pinned = not shape
        self.write_lock = threading.RLock()  # as a write to a part of a matrix rewrites all of it
        self._is_only_assigned = False  # and not lent to anything that may write it later
        self._captured: WeakSet[_CapturedBuffer] = WeakSet()
        self._token: Tensor | None = None
        self._claim_buffer()

    @classmethod
    def holding(cls, tensor: Tensor, shape: Shape) -> "Memory":
        """The memory of a tensor that a compiler took out of a view, or of its stand-in."""
        if type(tensor) is Tensor and (owner := buffer.ledger_of(tensor).owner()) is not None:
            return owner  # type: ignore[no-any-return]
        memory = cls(tensor, shape)
        memory.is_pinned = not memory.is_packed
        return memory

    @classmethod
    def borrowing(cls, values: Tensor) -> "Memory":
        """Shares a plain tensor's memory, and may pack it once no other tensor does."""
        can_pack = (
            (values.dtype, values.layout) == (torch.bfloat16, torch.strided)
            and (values.dim() == 2 or (values.dim() == 3 and len(values) > 0))
            and (values.is_cuda or values.is_cpu)
            and (values.stride(), values.storage_offset()) == (contiguous_strides(values.shape), 0)
            and values.untyped_storage().nbytes() == values.nbytes
            and values.untyped_storage().resizable()  # or it belongs to another library
        )
        memory = cls(values.data, tuple(values.shape) if can_pack else ())
        memory._is_only_assigned = True
        return memory

    @property
    def is_packed(self) -> bool:
        return bool(self.shape) and self.tensor.dtype is torch.uint8

    @property
    def is_traced(self) -> bool:
        return not self.is_real or bool(_torch.has_dispatch_mode())

    @property
    def is_in_a_graph(self) -> bool:
        return bool(self._captured)

    @property
    def spilled_bytes(self) -> int:
        return buffer.spilled_bytes(self.tensor) if self.is_real and self.is_packed else 0

    def values(self, after: Tensor | None = None, experts: range | None = None) -> Tensor:
        """The dense memory itself, or an unpacked temporary, which may be of some experts alone."""
        if experts is not None:
            return buffer.unpack(self.tensor, self.shape, experts)
        if self.is_packed:
            matrix: Tensor = operators._unpack(self.tensor, self.shape, after)
            return matrix
        self._pin_if_captured()
        return self.tensor

    def write(self, matrix: Tensor, experts: range | None = None) -> None:
        """Takes the temporary that `values` gave, with new values in it."""
        if experts is not None:
            buffer.repack_experts(matrix, self.tensor, experts, self.shape[0])
            return
        if self.is_traced:
            if self._token is None or self.is_real:
                self._token = operators._begin_writes(self.tensor)
            self.tensor.copy_(operators._packed_like(matrix, self._token, self.tensor.numel()))
            return
        spill_bytes = buffer.spill_size(matrix, self.tensor)
        is_no_smaller = spill_bytes and self.tensor.nbytes + spill_bytes >= matrix.nbytes
        if is_no_smaller and not self.is_in_a_graph:
            self.lend(matrix)
        else:
            buffer.repack(matrix, self.tensor, spill_bytes)

    def lend(self, matrix: Tensor | None = None) -> None:
        """Becomes dense, in `matrix` if that is given."""
        self._is_only_assigned = False
        if not self.is_packed:
            return
        with self._own_mode(), graphs.finished_now(self.tensor.device):
            dense = self.values() if matrix is None else matrix
            if (mirror := buffer.ledger_of(self.tensor).mirror()) is not None:
                dense = mirror.copy_(dense)
        self._hold(dense)
        graphs.watched.update(self._captured)

    def pin(self) -> None:
        self.lend()
        self.is_pinned = True

    def settle(self) -> None:
        """Packs lent memory again, unless someone else may still write it."""
        if self.is_packed or self.is_traced or not self._can_move():
            return
        for captured in list(self._captured):
            if captured.source() is self and captured.fits(self.tensor):
                captured.refresh()
                return
        try:
            with self._own_mode():
                packed = buffer.pack(self.tensor)
        except torch.OutOfMemoryError:
            return  # the product needs no more memory than it has
        if packed.nbytes < self.tensor.nbytes:
            self._hold(packed)
        else:
            self.is_pinned = True

    def note_assignment(self) -> None:
        """A loop of `p.data = new` would otherwise leave the whole model dense until it runs."""
        for earlier in list(_recently_assigned):
            if (lent := earlier()) is not None and lent is not self and lent._is_only_assigned:
                lent.settle()
        _recently_assigned.append(weakref.ref(self))

    def note_capture(self) -> None:
        captured = next((each for each in self._captured if each.is_buffer_of(self)), None)
        if captured is None:
            captured = _CapturedBuffer(self)
            self._captured.add(captured)
        graphs.keep_with_this_capture(captured)

    def bequeath_graphs(self, heir: "Memory | Tensor") -> None:
        """A parameter has moved to another memory, or has become a plain tensor.

        Its graphs follow it, once no view keeps this memory.
        """
        for captured in list(self._captured):
            captured.heir = weakref.ref(heir)
            graphs.watched.add(captured)
            if isinstance(heir, Memory):
                heir._captured.add(captured)

    def _pin_if_captured(self) -> None:
        self.is_pinned = self.is_pinned or graphs.is_capturing(self.tensor)

    def _can_move(self) -> bool:
        if self.is_packed:
            return not any(captured.owner() is self for captured in self._captured)
        self._pin_if_captured()
        return not (
            self.is_pinned
            or _torch.has_aliases(self.tensor)
            or _torch.is_shared_with_processes(self.tensor)
        )

    def _hold(self, other: Tensor) -> None:
        with self._own_mode():
            layout = other.storage_offset(), other.shape, other.stride()
            self.tensor.data = other.new_empty(0).set_(other.untyped_storage(), *layout)
        self._claim_buffer()

    @contextmanager
    def _own_mode(self) -> Iterator[None]:
        # Memory made in inference mode could be neither updated nor saved for backward outside it.
        with _torch.without_modes(), torch.inference_mode(self.tensor.is_inference()):
            yield

    def _claim_buffer(self) -> None:
        if self.is_real and self.is_packed:
            buffer.ledger_of(self.tensor).owner = weakref.ref(self)


class _CapturedBuffer:
    """A buffer that CUDA graphs read. They keep it, and it follows the weight's values."""

    def __init__(self, owner: Memory) -> None:
        self._buffer, self._shape = owner.tensor.data, owner.shape
        self.owner = weakref.ref(owner)
        self.heir: weakref.ref[Any] = self.owner

    def source(self) -> Memory | None:
        source = self.owner() or self.heir()
        if isinstance(source, Tensor):  # which may have been packed again
            return getattr(source, "_memory", None) or Memory(source.data, ())
        return source

    def is_buffer_of(self, memory: Memory) -> bool:
        return memory.is_packed and memory.tensor.data_ptr() == self._buffer.data_ptr()

    def fits(self, values: Tensor) -> bool:
        expected = torch.bfloat16, self._shape, self._buffer.device
        return (values.dtype, values.shape, values.device) == expected

    def refresh(self) -> None:
        memory = self.source()
        if memory is None or self.is_buffer_of(memory):
            return
        values = memory.values()
        if not self.fits(values):
            raise RuntimeError(
                f"solgemm: this CUDA graph reads a packed weight of shape {list(self._shape)} on "
                f"{self._buffer.device}, which is now {values.dtype} of shape {list(values.shape)} "
                f"on {values.device}; capture the graph again"
            )
        with memory._own_mode():
            buffer.repack(values, self._buffer)
        if memory._can_move():
            memory._hold(self._buffer)
            self.owner = weakref.ref(memory)
            if self.heir() is memory:
                graphs.watched.discard(self)
