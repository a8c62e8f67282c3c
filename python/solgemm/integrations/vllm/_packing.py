"""Packs the served weights, and keeps them open to vLLM's weight loaders."""

import dis
import inspect
from collections.abc import Callable, Iterable
from functools import cache
from types import FunctionType

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from solgemm import _torch
from solgemm._convert.packing import Packer
from solgemm._weights.tensor import PackedWeight, dense_values
from solgemm.integrations.vllm import _methods
from solgemm.integrations.vllm._report import Report
from solgemm.integrations.vllm._request import VARIABLE

_LOADER_ATTRIBUTES = ("input_dim", "output_dim")  # properties of vLLM's class of parameters
_METADATA = ("dtype", "device", "shape")


class WorkerPacker(Packer):
    def __init__(self, modules: dict[str, nn.Module], report: Report, force: bool) -> None:
        super().__init__(modules, report, force)
        self._names = {modules[name]: name for name in (*report.linear, *report.heads)}
        self._readers = _readers(modules.values())
        self._installed: dict[nn.Module, Tensor] = {}

    def pack_served_layers(self, fused_together: list[list[nn.Module]]) -> None:
        groups = {layer: tuple(group) for group in fused_together for layer in group}
        distinct = dict.fromkeys(groups.get(layer, (layer,)) for layer in self._names)
        self.pack([{self._names[layer]: layer for layer in group} for group in distinct])

    def obstacle(self, layer: nn.Module) -> str | None:
        if not isinstance(layer, LinearBase | ParallelLMHead):
            return "its weight is tied to the embedding"
        return self._readers.get(layer)

    def untuned_obstacle(self, weight: Tensor) -> str | None:
        if not _methods.has_tuned_kernels(weight):
            return None
        return f"no tuned kernel reads it well when packed: set {VARIABLE}=force"

    def install(self, layer: nn.Module, packed: PackedWeight) -> None:
        weight = layer.get_parameter("weight")
        kept = {name: getattr(weight, name) for name in _LOADER_ATTRIBUTES if hasattr(weight, name)}
        if hasattr(weight, "weight_loader"):
            kept["weight_loader"] = _packing_loader(weight)
        super().install(layer, packed)
        vars(weight).update(kept)
        _methods.give_handle(layer)
        self._installed[layer] = weight

    def follow_replacements(self) -> None:
        """CUDA graphs follow the parameter that they captured, so that takes a new one's place."""
        for layer, installed in list(self._installed.items()):
            parameters = _torch.own_parameters(layer)
            weight = parameters.get("weight")
            if weight is None or weight is installed or weight.is_meta:
                continue
            if isinstance(installed, PackedWeight) and installed._memory.is_in_a_graph:
                installed.data, parameters["weight"] = weight.data, installed
            else:
                del self._installed[layer]


def _readers(modules: Iterable[nn.Module]) -> dict[nn.Module, str]:
    """The layers whose parent reads their weight, which compiled code needs as a plain tensor."""
    readers = {}
    for module in modules:
        if children := _children_whose_weight_is_read(type(module)):  # type: ignore[arg-type]
            for name, layer in module.named_modules(remove_duplicate=False):
                if name.removesuffix(".base_layer").rpartition(".")[2] in children:
                    readers[layer] = f"{type(module).__name__} reads its weight"
    return readers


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
    def weight_loader(param: Tensor, *args: object, **kwargs: object) -> object:
        stand_in = _torch.make_subclass(own_class, dense_values(param).detach())
        vars(stand_in).update(attributes)
        result = own_loader(stand_in, *args, **kwargs)
        param.data.copy_(stand_in.data)
        return result

    return weight_loader
