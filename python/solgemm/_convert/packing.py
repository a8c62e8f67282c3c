"""Packs the weights of a model's layers in place. Each parameter stays the same Python object."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from solgemm._convert import holders
from solgemm._convert.report import Outcome, dtype_name
from solgemm._ops.functions import supports
from solgemm._ops.kernels import takes_portable
from solgemm._torch import own_parameters
from solgemm._weights import buffer, graphs
from solgemm._weights.tensor import PackedWeight, is_packed, over_buffer
from solgemm._weights.view import swap_into

TOO_SMALL = "its weight is so small that decoding would be slower packed"
USUAL_BYTES_PER_WEIGHT = 12.1 / 8


class Place(NamedTuple):
    """Where a layer keeps a weight."""

    layer: nn.Module
    attribute: str = "weight"

    def get(self) -> Tensor | None:
        return own_parameters(self.layer).get(self.attribute)

    @property
    def weight(self) -> Tensor:
        return self.layer.get_parameter(self.attribute)

    def name_in(self, layer_name: str) -> str:
        """As reports give it: a linear layer's own, or that of one of a layer's stacks."""
        is_only_weight = self.attribute == "weight"
        return layer_name if is_only_weight else f"{layer_name}.{self.attribute}".lstrip(".")


Group = dict[str, Place]  # these feed one product, so all of them are packed or none


class Packer(ABC):
    """A host adds its own obstacles, and does more with each weight, in a subclass.

    A weight that was packed as it arrived is judged like the rest, and unpacked if it must be.
    """

    def __init__(self, modules: Mapping[str, nn.Module], outcome: Outcome, force: bool) -> None:
        self.modules, self.outcome, self.force = modules, outcome, force

    @abstractmethod
    def obstacle(self, place: Place) -> str | None:
        """Why the host needs this weight dense, if it does."""

    @abstractmethod
    def untuned_obstacle(self, weight: Tensor) -> str | None:
        """Why not to pack a weight that no tuned kernel would read well, unless forced."""

    def install(self, place: Place, packed: PackedWeight) -> None:
        swap_into(place.weight, packed)

    def pack(
        self, groups: list[Group], progress: Callable[[int], object] = lambda count: None
    ) -> None:
        places = {name: place for group in groups for name, place in group.items()}
        weights = {name: w for name, place in places.items() if (w := place.get()) is not None}
        sharers = holders.sharers(self.modules, weights)
        for group in groups:
            found = {
                name: self._obstacle(place, sharers.get(name)) or self._room_for(place.weight)
                for name, place in group.items()
            }
            reasons = {name: reason for name, reason in found.items() if isinstance(reason, str)}
            for name, place in group.items():
                room = found.pop(name)
                if reasons or isinstance(room, str):
                    fused = "it is fused with a weight that stays dense"
                    self.outcome.dense[name] = reasons.get(name, fused)
                    unpack_weights([weights[name]] if is_packed(weights.get(name)) else [])
                else:
                    self.outcome.packed[name] = self._pack(place, room)
            progress(len(group))

    def _obstacle(self, place: Place, sharer: str | None) -> str | None:
        if (weight := place.get()) is None:
            return "its weight is computed for each call"
        if obstacle := self.obstacle(place):
            return obstacle
        if weight.dtype is not torch.bfloat16:
            return f"its weight is {dtype_name(weight.dtype)}, and only bfloat16 packs"
        if isinstance(weight, PackedWeight) and not is_packed(weight):
            return "other code has taken its weight's memory"
        return sharer

    def _room_for(self, weight: Tensor) -> Tensor | str:
        """The weight's buffer, or an empty one for it, or why it should be dense."""
        with torch.inference_mode(weight.is_inference()):
            is_ready = isinstance(weight, PackedWeight)
            room: Tensor = weight._buffer if is_ready else buffer.empty_for(weight.data)  # type: ignore[attr-defined]
        if room.nbytes >= _dense_bytes(weight):
            return "its weight would be no smaller"
        if self.force:
            return room
        packed = weight if is_ready else over_buffer(room.data, tuple(weight.shape))
        if not (supports(packed) or takes_portable(weight, packs=True)):
            return self.untuned_obstacle(weight) or room
        return TOO_SMALL if loses_to_cublas(weight) else room

    def _pack(self, place: Place, room: Tensor) -> int:
        weight = place.weight
        if not is_packed(weight):
            with torch.inference_mode(weight.is_inference()):
                self.install(
                    place, over_buffer(buffer.pack(weight.data, room), tuple(weight.shape))
                )
            if weight.is_cuda:
                # Or the next weight takes this one's block, and strands the quarter that it saves.
                torch.cuda.empty_cache()
        return _dense_bytes(weight) - weight.nbytes


def _dense_bytes(weight: Tensor) -> int:
    return weight.numel() * weight.itemsize


def loses_to_cublas(weight: Tensor) -> bool:
    """So few bytes save less time than the tuned kernel takes to start decoding them."""
    return weight.shape[-1] < 2048 and weight.numel() < 2**20


def keep_for_older_graphs(
    older: Iterable[torch.cuda.CUDAGraph], dense: Tensor, packed: PackedWeight
) -> None:
    """Any of them may read the dense memory, so that lives and gets each write while they do."""
    for graph in older:
        graphs.keep_with(graph, [dense])
        buffer.mirror_into(packed._buffer, dense)


def unpack_weights(weights: Iterable[Tensor | None]) -> None:
    for weight in weights:
        if isinstance(weight, PackedWeight):
            weight._assign(weight._pinned(), may_pack=False)
