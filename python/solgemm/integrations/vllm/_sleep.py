"""Brings packed weights through vLLM's deep sleep, which discards their bytes.

Dense garbage is harmless until new weights are loaded. A packed buffer may hold its spill's
address, and another buffer's old bytes could pass for that.
"""

import torch
from torch import Tensor, nn
from vllm.v1.worker.worker_base import WorkerBase

from solgemm._convert.packing import Place
from solgemm._torch import own_parameters
from solgemm._weights import buffer
from solgemm._weights.tensor import PackedWeight, is_packed

_DISCARDING_LEVEL = 2
_PAGE_BYTES = 4096


def guard(worker: WorkerBase, places: list[Place]) -> None:
    own_sleep, own_wake_up = worker.sleep, worker.wake_up
    checksums: dict[Place, Tensor] = {}

    def sleep(level: int = 1) -> None:
        weights = {place: _weight(place) for place in places if is_packed(place.get())}
        if level >= _DISCARDING_LEVEL and not checksums:
            checksums.update({place: _checksum(w._buffer) for place, w in weights.items()})
        try:
            for (layer, name), weight in weights.items():  # vLLM asks each for its address
                own_parameters(layer)[name] = nn.Parameter(weight._buffer, requires_grad=False)
            own_sleep(level)
        finally:
            for (layer, name), weight in weights.items():
                own_parameters(layer)[name] = weight

    def wake_up(tags: list[str] | None = None) -> None:
        own_wake_up(tags)
        while checksums and (tags is None or "weights" in tags):
            place, checksum = checksums.popitem()
            weight = _weight(place)
            # The user may have told vLLM to preserve some weights.
            if is_packed(weight) and not torch.equal(checksum, _checksum(weight._buffer)):
                zeros = weight._buffer.new_zeros(weight.shape, dtype=weight.dtype)
                buffer.repack(zeros, weight._buffer)

    worker.sleep, worker.wake_up = sleep, wake_up


def _weight(place: Place) -> PackedWeight:
    return place.weight  # type: ignore[return-value]


def _checksum(packed: Tensor) -> Tensor:
    """A sum for each page, then the last bytes, on the host."""
    end = len(packed) - len(packed) % _PAGE_BYTES
    pages = packed[:end].view(-1, _PAGE_BYTES).view(torch.int64)
    return torch.cat((pages.sum(1), packed[end:].long())).cpu()
