"""Finds who else holds a weight's memory, and so could write it or read it after it is packed."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from solgemm import _torch
from solgemm._weights.memory import Memory
from solgemm._weights.tensor import PackedWeight, is_packed

Kind = TypeVar("Kind")
_OUTSIDE = ""  # the name of any tensor that is not the model's
_VIEWED = "a view of its weight is kept elsewhere"


def alive(kind: type[Kind] | tuple[type[Any], ...]) -> list[Kind]:
    """Every instance in this process. A tensor does not know its views, optimisers or graphs."""
    return [candidate for candidate in gc.get_objects() if issubclass(type(candidate), kind)]


def sharers(modules: Mapping[str, nn.Module], weights: Mapping[str, Tensor]) -> dict[str, str]:
    """For each of the named weights whose memory is shared, with what."""
    own = {
        f"{prefix}.{name}".lstrip("."): tensor
        for prefix, module in modules.items()
        for named in (module.named_parameters, module.named_buffers)
        for name, tensor in named(recurse=False, remove_duplicate=False)
    }
    names: dict[int, list[str]] = defaultdict(list)
    for name, tensor in own.items():
        names[id(tensor)].append(name)
    reasons = _of_packed({name: w for name, w in weights.items() if is_packed(w)}, names)
    weights = {name: weight for name, weight in weights.items() if _has_memory(weight)}
    ties = _ties(own.items())
    if any(map(_torch.has_aliases, weights.values())):
        gc.collect()  # or a dead view would count
        known = set(map(id, own.values()))
        others = [(_OUTSIDE, tensor) for tensor in alive(Tensor) if id(tensor) not in known]
        ties = _ties([*own.items(), *others]) | ties
    for name, weight in weights.items():
        other = ties.get(name if name in own else f"{name}.weight".lstrip("."))
        if other == _OUTSIDE:
            reasons[name] = _VIEWED
        elif other is not None:
            reasons[name] = f"its weight is tied to {other}"
        elif _torch.is_shared_with_processes(weight):
            reasons[name] = "its weight is shared with other processes"
    return reasons


def _of_packed(weights: Mapping[str, Any], names: Mapping[int, list[str]]) -> dict[str, str]:
    """Their views stay right, but would unpack them at each use."""

    def viewed() -> set[Memory]:
        views = Counter(view._memory for view in alive(PackedWeight))
        return {weight._memory for weight in weights.values() if views[weight._memory] > 1}

    shared = viewed() if weights else set()
    if shared:
        gc.collect()  # or a dead view would count
        shared = viewed()
    reasons = {name: _VIEWED for name, weight in weights.items() if weight._memory in shared}
    for name, weight in weights.items():
        if others := [own for own in names[id(weight)] if own not in (name, f"{name}.weight")]:
            reasons[name] = f"its weight is tied to {others[0]}"
    return reasons


def _has_memory(tensor: Tensor) -> bool:
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    try:
        with _torch.without_function():
            return tensor.layout is torch.strided and tensor.numel() > 0 and tensor.data_ptr() != 0
    except RuntimeError:  # one of torch.func's
        return False


def _ties(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, str]:
    """Maps the name of each tensor that shares memory with another to that one's."""
    with _torch.without_function():
        spans = sorted(
            _Span.of(name, tensor)
            for name, tensor in tensors
            if _has_memory(tensor) and not tensor.is_nested
        )
    ties: dict[str, str] = {}
    furthest = None  # of the spans so far, the one that ends last
    for span in spans:
        if furthest and span.device == furthest.device and span.start < furthest.end:
            ties.setdefault(span.name, furthest.name)
            ties.setdefault(furthest.name, span.name)
            furthest = max(furthest, span, key=lambda each: each.end)
        else:
            furthest = span
    return ties


class _Span(NamedTuple):
    device: str
    start: int
    end: int
    name: str

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> "_Span":
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        start, length = tensor.data_ptr(), (last + 1) * tensor.element_size()
        return cls(str(tensor.device), start, start + length, name)
