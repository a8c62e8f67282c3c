"""Packs the weights of a model's layers in place, and keeps its state_dict ordinary."""

import gc
from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from solgemm._ops import supports
from solgemm._packed import PackedWeight, pack, unpack
from solgemm.integrations import fsdp

Layers = dict[str, nn.Module]


class _NoGainError(Exception):
    """Why packing a weight is not worth it."""


class Packable(nn.Module):
    """A linear layer that moves, saves and loads as usual while its weight is packed."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
        if not is_packed(self):
            return super()._apply(fn, recurse)  # type: ignore[no-any-return, no-untyped-call]
        # PyTorch's own way to move a packed weight fails while a graph or a view holds it.
        weight, self._parameters["weight"] = _weight(self), None
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._parameters["weight"] = weight
        with torch.no_grad():
            if (values := fn(weight)) is not weight:
                _set_weight(self, values, _optimised_parameters)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:  # noqa: ANN401
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if is_packed(self) and not keep_vars:  # tracers ask for the parameters themselves
            # The GPU may have no room for all of them.
            destination[f"{prefix}weight"] = unpack(destination[f"{prefix}weight"]).cpu()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:  # noqa: ANN401
        packed = self._parameters["weight"] if is_packed(self) else None
        super()._load_from_state_dict(*args, **kwargs)
        loaded = self._parameters.get("weight")
        if packed is None or loaded is None or isinstance(loaded, PackedWeight):
            return
        # With assign=True. The parameter may be the caller's, so it is not changed.
        if loaded.dtype is torch.bfloat16 and (loaded.is_cuda or loaded.is_cpu):
            self.weight = nn.Parameter(pack(loaded.detach()), loaded.requires_grad)


def is_packed(layer: nn.Module) -> bool:
    return isinstance(layer._parameters.get("weight"), PackedWeight)


def pack_layers(
    model: nn.Module, groups: list[Layers], force: bool
) -> tuple[dict[str, int], dict[str, str]]:
    """Returns, by name, the bytes that each layer saves or why it stays dense.

    The layers of a group feed one call, so all of them are packed or none.
    """
    ties, optimised = _ties(model), _optimised_parameters()
    dense = {
        name: obstacle
        for group in groups
        for name, layer in group.items()
        if (obstacle := _obstacle(layer, ties.get(_joined(name, "weight")), optimised))
    }
    saved: dict[str, int] = {}
    with tqdm(desc="Packing weights", total=sum(map(len, groups)), unit=" layers") as progress:
        for group in groups:
            for name, layer in group.items():
                if dense.keys().isdisjoint(group):
                    try:
                        with _same_mode(layer):
                            saved[name] = _pack_layer(layer, force)
                    except _NoGainError as reason:
                        dense[name] = str(reason)
            if not dense.keys().isdisjoint(group):
                for name, layer in group.items():
                    _unpack_layer(layer)
                    saved.pop(name, None)
                    dense.setdefault(name, "it is fused with a weight that stays dense")
            progress.update(len(group))
    return saved, dense


def unpack_layers(layers: list[nn.Module]) -> None:
    optimised = cache(_optimised_parameters)
    for layer in layers:
        _unpack_layer(layer, optimised)


def _unpack_layer(layer: nn.Module, optimised: Callable[[], set[int]] = set) -> None:
    if is_packed(layer):
        with _same_mode(layer):
            _set_weight(layer, unpack(_weight(layer).detach()), optimised)


def _weight(layer: nn.Module) -> nn.Parameter:
    return layer.get_parameter("weight")


def _same_mode(layer: nn.Module) -> torch.inference_mode:
    # A weight made in inference mode could be neither updated nor saved for backward outside it.
    return torch.inference_mode(_weight(layer).is_inference())


def _obstacle(layer: nn.Module, tied_to: str | None, optimised: set[int]) -> str | None:
    weight = layer._parameters.get("weight")
    if weight is None:
        return "its weight is computed for each call"
    if fsdp.manages(layer):
        return "its weight is sharded"
    if weight.dtype is not torch.bfloat16:
        return f"its weight is {str(weight.dtype).removeprefix('torch.')}, and only bfloat16 packs"
    if tied_to:
        return f"its weight is tied to {tied_to}"
    # from_pretrained leaves requires_grad set, so that alone is no sign of training.
    is_trained = (
        layer.training
        or weight.grad is not None
        or id(weight) in optimised
        or weight._backward_hooks
        or weight._post_accumulate_grad_hooks
    )
    if weight.requires_grad and is_trained:
        return "its weight is being trained; if not, call requires_grad_(False) on it"
    return None


def _pack_layer(layer: nn.Module, force: bool) -> int:
    packed = pack(_weight(layer).detach())
    saved = _weight(layer).nbytes - packed.nbytes
    if saved <= 0:
        raise _NoGainError("its weight would be no smaller")
    if not (force or supports(packed)):
        raise _NoGainError("no tuned kernel reads it packed, which needs force=True")
    _set_weight(layer, packed)
    if _weight(layer).is_cuda:
        # Or the next packed weight takes this one's block, and what it saves is a stranded quarter.
        torch.cuda.empty_cache()
    return saved


def _set_weight(layer: nn.Module, values: Tensor, optimised: Callable[[], set[int]] = set) -> None:
    old = _weight(layer)
    new = nn.Parameter(values, old.requires_grad)
    # Libraries mark parameters with attributes. A packed weight has some of its own too.
    own = vars(nn.Parameter(old.detach(), requires_grad=False))
    vars(new).update({name: value for name, value in vars(old).items() if name not in own})
    gradient = old.grad
    try:
        torch.utils.swap_tensors(old, new)  # so that whoever holds the parameter holds the new one
    except RuntimeError as error:  # a graph, a view or a weak reference has it
        if type(old) is type(values) and not values.is_meta:  # packed, and on its way elsewhere
            old.data = values
        elif old.requires_grad and id(old) in optimised():
            raise RuntimeError(
                "solgemm: an optimiser would lose a packed weight that a graph or a view still "
                "holds; delete those or the optimiser, and try again"
            ) from error
        else:
            layer._parameters["weight"] = new
    if gradient is not None:
        _weight(layer).grad = gradient.to(values.device, values.dtype)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _ties(model: nn.Module) -> dict[str, str]:
    """Maps the name of each tensor that shares memory with another to that one's."""
    spans = sorted(
        _Span.of(_joined(prefix, name), tensor)
        for prefix, module in model.named_modules()
        for name, tensor in chain(module._parameters.items(), module._buffers.items())
        if tensor is not None and type(tensor) in (nn.Parameter, Tensor)
        if tensor.layout is torch.strided and tensor.numel()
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


def _optimised_parameters() -> set[int]:
    # RL trainers keep a model in eval mode, and a parameter does not know its optimiser.
    return {
        id(parameter)
        for candidate in gc.get_objects()
        if issubclass(type(candidate), torch.optim.Optimizer)
        for group in vars(candidate).get("param_groups", ())
        for parameter in group["params"]
    }
