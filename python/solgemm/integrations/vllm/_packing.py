"""Packs the served weights, and keeps them open to vLLM's weight loaders."""

import dis
import inspect
from collections.abc import Callable, Iterable
from functools import cache, wraps
from types import FunctionType

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from solgemm import _torch
from solgemm._convert.packing import Packer, Place, unpack_weights
from solgemm._weights.tensor import PackedWeight, dense_values, is_packed
from solgemm._weights.view import swap_into
from solgemm.integrations.vllm import _experts, _methods
from solgemm.integrations.vllm._report import Report
from solgemm.integrations.vllm._request import VARIABLE

_LOADER_ATTRIBUTES = ("input_dim", "output_dim")  # properties of vLLM's class of parameters
_METADATA = ("dtype", "device", "shape")


class WorkerPacker(Packer):
    def __init__(self, modules: dict[str, nn.Module], report: Report, force: bool) -> None:
        super().__init__(modules, report, force)
        self._linear = {modules[name]: name for name in (*report.linear, *report.heads)}
        self._experts = {modules[name]: name for name in report.experts}
        self._readers = readers(modules.values())
        self.installed: dict[Place, Tensor] = {}

    def pack_served_layers(self, fused_together: list[list[nn.Module]]) -> None:
        served = self._linear | self._experts
        for module in self.modules.values():  # so that those that became dense are judged anew
            weights = module.parameters(recurse=False)
            unpack_weights(w for w in weights if module not in served or not is_packed(w))
        fused = {layer: tuple(group) for group in fused_together for layer in group}
        distinct = dict.fromkeys(fused.get(layer, (layer,)) for layer in self._linear)
        places = [[Place(layer) for layer in group] for group in distinct]
        places += [[place] for layer in self._experts for place in _experts.places(layer)]
        groups = [{place.name_in(served[place.layer]): place for place in each} for each in places]
        self.pack(groups)
        for name, place in (item for group in groups for item in group.items()):
            if name in self.outcome.packed:
                self.installed[place] = place.weight
                if place.layer in self._linear:
                    _methods.give_handle(place.layer)

    def obstacle(self, place: Place) -> str | None:
        if not (
            isinstance(place.layer, LinearBase | ParallelLMHead) or place.layer in self._experts
        ):
            return "its weight is tied to the embedding"
        return self._readers.get(place.layer)

    def untuned_obstacle(self, weight: Tensor) -> str | None:
        if not _methods.has_tuned_kernels(weight):
            return None
        return f"no tuned kernel reads it well when packed: set {VARIABLE}=force"

    def install(self, place: Place, packed: PackedWeight) -> None:
        install(place, packed)

    def follow_replacements(self) -> None:
        """CUDA graphs follow the parameter that they captured, so that takes a new one's place."""
        for place, installed in list(self.installed.items()):
            weight = place.get()
            if weight is None or weight is installed or weight.is_meta:
                continue
            if isinstance(installed, PackedWeight) and installed._memory.is_in_a_graph:
                installed.data = weight.data
                _torch.own_parameters(place.layer)[place.attribute] = installed
            else:
                del self.installed[place]


def install(place: Place, packed: PackedWeight) -> None:
    """The parameter becomes a packed one that vLLM's loaders can still write."""
    weight = place.weight
    kept = {name: getattr(weight, name) for name in _LOADER_ATTRIBUTES if hasattr(weight, name)}
    if hasattr(weight, "weight_loader"):
        kept["weight_loader"] = _packing_loader(weight)
    swap_into(weight, packed)
    vars(weight).update(kept)


def readers(modules: Iterable[nn.Module]) -> dict[nn.Module, str]:
    """The layers whose parent reads their weight, which compiled code needs as a plain tensor."""
    found = {}
    for module in modules:
        if children := _children_whose_weight_is_read(type(module)):  # type: ignore[arg-type]
            for name, layer in module.named_modules(remove_duplicate=False):
                if name.removesuffix(".base_layer").rpartition(".")[2] in children:
                    found[layer] = f"{type(module).__name__} reads its weight"
    return found


@cache
def _children_whose_weight_is_read(owner: type) -> set[str]:
    """Each `child` of a `child.weight` in the class's methods, apart from those that set it up."""
    children = set()
    members = (item for base in inspect.getmro(owner) for item in vars(base).items())
    for name, method in members:
        if isinstance(method, FunctionType) and "init" not in name and "load" not in name:
            attributes = [
                instruction.argval if instruction.opname == "LOAD_ATTR" else None
                for instruction in dis.get_instructions(method)
                if instruction.opname != "EXTENDED_ARG"
            ]
            for child, member, use in zip(attributes, attributes[1:], attributes[2:], strict=False):
                if child and member == "weight" and use not in _METADATA:
                    children.add(child)
    return children


def _packing_loader(dense: Tensor) -> Callable[..., object]:
    """For a model's load_weights, which trainers call. vLLM's loaders need its own parameters."""
    own_class, attributes = type(dense), dict(vars(dense))
    own_loader = dense.weight_loader  # type: ignore[attr-defined]

    @torch.no_grad()
    @wraps(own_loader)  # models look at its signature and its marks
    def weight_loader(param: Tensor, *args: object, **kwargs: object) -> object:
        if is_packed(param) and param.dim() == 3:  # only the expert that it writes is unpacked
            return own_loader(param, *args, **kwargs)
        values = dense_values(param).detach()
        stand_in = _torch.make_subclass(own_class, values)
        vars(stand_in).update(attributes)
        result = own_loader(stand_in, *args, **kwargs)
        if is_packed(param) or stand_in.data_ptr() != values.data_ptr():
            param.data.copy_(stand_in.data)
        return result

    return weight_loader
