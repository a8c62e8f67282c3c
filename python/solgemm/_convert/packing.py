"""Packs the weights of a model's layers in place. Each parameter stays the same Python object."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn

from solgemm._convert import holders
from solgemm._convert.report import Outcome, dtype_name
from solgemm._ops.functions import supports
from solgemm._torch import own_parameters
from solgemm._weights import buffer, graphs
from solgemm._weights.tensor import PackedWeight, over_buffer
from solgemm._weights.view import swap_into

Layers = dict[str, nn.Module]

TOO_SMALL = "its weight is so small that decoding would be slower packed"


class Packer(ABC):
    """A host adds its own obstacles, and does more with each weight, in a subclass."""

    def __init__(self, modules: Mapping[str, nn.Module], outcome: Outcome, force: bool) -> None:
        self.modules, self.outcome, self.force = modules, outcome, force

    @abstractmethod
    def obstacle(self, layer: nn.Module) -> str | None:
        """Why the host needs this layer's weight dense, if it does."""

    @abstractmethod
    def untuned_obstacle(self, weight: Tensor) -> str | None:
        """Why not to pack a weight that no tuned kernel would read well, unless forced."""

    def install(self, layer: nn.Module, packed: PackedWeight) -> None:
        swap_into(layer.get_parameter("weight"), packed)

    def pack(
        self, groups: list[Layers], progress: Callable[[int], object] = lambda count: None
    ) -> None:
        """The layers of a group feed one call, so all of them are packed or none."""
        weights = {
            name: weight
            for group in groups
            for name, layer in group.items()
            if (weight := own_parameters(layer).get("weight")) is not None
        }
        sharers = holders.sharers(self.modules, weights)
        for group in groups:
            found = {
                name: self._obstacle(layer, weights.get(name), sharers.get(name))
                or self._room_for(weights[name])
                for name, layer in group.items()
            }
            reasons = {name: reason for name, reason in found.items() if isinstance(reason, str)}
            for name, layer in group.items():
                room = found.pop(name)
                if reasons or isinstance(room, str):
                    fused = "it is fused with a weight that stays dense"
                    self.outcome.dense[name] = reasons.get(name, fused)
                else:
                    self.outcome.packed[name] = self._pack(layer, weights[name], room)
            progress(len(group))

    def _obstacle(self, layer: nn.Module, weight: Tensor | None, sharer: str | None) -> str | None:
        if weight is None:
            return "its weight is computed for each call"
        if obstacle := self.obstacle(layer):
            return obstacle
        if weight.dtype is not torch.bfloat16:
            return f"its weight is {dtype_name(weight.dtype)}, and only bfloat16 packs"
        if isinstance(weight, PackedWeight):
            return "other code has taken its weight's memory"
        return sharer

    def _room_for(self, weight: Tensor) -> Tensor | str:
        """An empty buffer for the weight, or why it should stay dense."""
        with torch.inference_mode(weight.is_inference()):
            room = buffer.empty_for(weight.data)
        if room.nbytes >= weight.nbytes:
            return "its weight would be no smaller"
        if self.force:
            return room
        if not supports(over_buffer(room.data, tuple(weight.shape))):
            return self.untuned_obstacle(weight) or room
        return TOO_SMALL if _loses_to_cublas(weight) else room

    def _pack(self, layer: nn.Module, weight: Tensor, room: Tensor) -> int:
        dense_size = weight.nbytes
        with torch.inference_mode(weight.is_inference()):
            self.install(layer, over_buffer(buffer.pack(weight.data, room), tuple(weight.shape)))
        if weight.is_cuda:
            # Or the next weight takes this one's block, and what it saves is a stranded quarter.
            torch.cuda.empty_cache()
        return dense_size - weight.nbytes


def _loses_to_cublas(weight: Tensor) -> bool:
    """So few bytes save less time than the tuned kernel takes to start decoding them."""
    return weight.shape[1] < 2048 and weight.numel() < 2**20


def keep_for_older_graphs(
    older: Iterable[torch.cuda.CUDAGraph], dense: Tensor, packed: PackedWeight
) -> None:
    """Any of them may read the dense memory, so that lives and gets each write while they do."""
    for graph in older:
        graphs.keep_with(graph, [dense])
        buffer.mirror_into(packed._buffer, dense)


def unpack_layers(layers: Iterable[nn.Module]) -> None:
    for layer in layers:
        for weight in own_parameters(layer).values():
            if isinstance(weight, PackedWeight):
                weight._assign(weight._pinned(), may_pack=False)
