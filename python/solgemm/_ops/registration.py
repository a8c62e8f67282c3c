"""How an operator of ours is made known to PyTorch."""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from solgemm import _torch
from solgemm._native import operators

_AUTOCAST_KEYS = {"cpu": torch.DispatchKey.AutocastCPU, "cuda": torch.DispatchKey.AutocastCUDA}

library = torch.library.Library("solgemm", "FRAGMENT")


def define(
    schema: str, kernel: Callable[..., object], fake: Callable[..., object], *tags: torch.Tag
) -> None:
    name = library.define(schema, tags=tags)
    library.impl(name, kernel, "CPU")
    library.impl(name, kernel, "CUDA")
    torch.library.register_fake(f"solgemm::{name}", fake, lib=library)


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    """As autocast does."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype in (dtype, torch.float64):
        return tensor
    if tensor.is_cuda and tensor.requires_grad and tensor.is_leaf:
        # Autocast casts a parameter once for the whole region, and this returns a view of that.
        tensor = torch.einsum("...", tensor)
    return tensor.to(dtype)


def _cast_each(dtype: torch.dtype, *tensors: Any) -> Sequence[Any]:
    return [cast(tensor, dtype) for tensor in tensors]


def define_public(
    schema: str,
    function: Callable[..., Tensor],
    cast_arguments: Callable[..., Sequence[Any]] = _cast_each,
) -> None:
    """An operator that `function` makes of others."""
    name = library.define(schema)
    library.impl(name, function, "CompositeImplicitAutograd")
    library.impl(name, function, "FuncTorchBatchedDecomposition")
    operator = getattr(operators, name).default

    def autocast(device_type: str, *tensors: Any, **options: Any) -> Any:
        given = cast_arguments(torch.get_autocast_dtype(device_type), *tensors)
        if any(new is not old for new, old in zip(given[1:], tensors[1:], strict=True)):
            options.pop("constant_weights", None)  # the cast writes them just before they are read
        with _torch.without_keys(torch.DispatchKeySet(_AUTOCAST_KEYS[device_type])):
            return operator(*given, **options)

    for device_type, key in _AUTOCAST_KEYS.items():
        library.impl(name, partial(autocast, device_type), key.name)


def check_devices(**tensors: Tensor | None) -> None:
    """All must be where the first is.

    One meta tensor sends the whole call to the fake, which must not pass for a result.
    """
    (first, device), *others = ((name, t.device) for name, t in tensors.items() if t is not None)
    for name, other in others:
        if other != device:
            raise RuntimeError(f"solgemm: {name} is on {other}; expected {device}, as {first}")
