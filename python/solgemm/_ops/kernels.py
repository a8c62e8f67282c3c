"""Which kernels a GPU runs."""

import torch
from torch import Tensor

from solgemm import _torch
from solgemm._native import operators

UNTUNED = ("cpu", "portable")

_sent_to_portable: set[torch.device] = set()


def kernel_of(device: torch.device, dtype: torch.dtype = torch.bfloat16, columns: int = 64) -> str:
    """For contiguous rows. Raises if not even the portable kernel runs there."""
    with _torch.without_modes():
        return str(operators._kernel_name(torch.empty(8, columns, dtype=dtype, device=device)))


def tuned_kernel(device: torch.device) -> str | None:
    kernel = kernel_of(device)
    return None if kernel in UNTUNED else kernel


def use_portable(device: torch.device) -> None:
    """For every later call of this process on that GPU."""
    operators._use_portable(device.index or 0)
    _sent_to_portable.add(device)


def takes_portable(weight: Tensor, packs: bool) -> bool:
    """Whether the portable kernel may serve it unasked: to pack, or if a tuned one has failed."""
    device = weight.device
    if device in _sent_to_portable:
        return True
    return packs and device.type == "cuda" and kernel_of(device) != "hopper"
