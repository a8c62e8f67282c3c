"""Weights that are packed as a loader fills them, so that only a few are ever dense together.

    blank ──first use──► lent ──newer ones need the room──► packed

A loader may write in any way and any order. A write that comes late packs its weight again.
"""

import torch
from torch import Tensor

from solgemm._weights import interception
from solgemm._weights.memory import Memory, Shape


def blank_like(weight: Tensor) -> Tensor:
    """Zeros that take no memory."""
    return weight.new_zeros(1).expand(weight.shape)


class Arrivals:
    def __init__(self, most_dense_bytes: int) -> None:
        self._most_dense_bytes = most_dense_bytes
        self._all: list[_ArrivingMemory] = []
        self._dense: list[Memory] = []  # the oldest first

    def expect(self, weight: Tensor) -> Memory:
        interception.install()
        memory = _ArrivingMemory(blank_like(weight), tuple(weight.shape), self)
        self._all.append(memory)
        return memory

    def make_room_for(self, memory: Memory) -> None:
        self._dense.append(memory)
        while sum(each.tensor.nbytes for each in self._dense) > self._most_dense_bytes:
            _pack(self._dense.pop(0))

    def finish(self) -> None:
        """Those that never came stay zeros."""
        for memory in self._dense:
            _pack(memory)
        for memory in self._all:
            memory.arrivals = None
            if memory.spilled_bytes:  # it was packed before all its values had come
                memory.lend()
            _pack(memory)
        self._all, self._dense = [], []


def _pack(memory: Memory) -> None:
    if not memory.is_packed:
        memory.settle()
        if memory.tensor.is_cuda:
            torch.cuda.empty_cache()  # or the next buffer takes the dense block, and strands some


class _ArrivingMemory(Memory):
    def __init__(self, blank: Tensor, shape: Shape, arrivals: Arrivals) -> None:
        super().__init__(blank, shape)
        self.arrivals: Arrivals | None = arrivals

    def values(self, after: Tensor | None = None, experts: range | None = None) -> Tensor:
        if not self.is_packed and not self.tensor.is_contiguous():
            if self.arrivals is not None:
                self.arrivals.make_room_for(self)
            with self._own_mode():
                self._hold(self.tensor.contiguous())
        values = super().values(after, experts)
        # An alias, which keeps the next arrival from packing this one while it is in use.
        return values if self.arrivals is None else values.data
