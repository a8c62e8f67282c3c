"""A softmax router's choice of experts, in a kernel that overlaps those around it."""

import torch
from torch import Tensor

from solgemm._native import operators
from solgemm._ops.launch import empty_beside
from solgemm._torch import unwrapped

MOST_SLOTS, MOST_EXPERTS = 32, 1024

_top_k_into = unwrapped(operators._top_k_into.default)


def top_k(
    logits: Tensor, slots: int, renormalize: bool, is_padding: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The weights and the ids. A token that is padding gets the id -1."""
    ids = empty_beside(logits, (len(logits), slots), torch.int32)
    weights = empty_beside(logits, ids.shape, torch.float32)
    column = None if is_padding is None else is_padding[:, None]
    _top_k_into(logits.contiguous(), ids, weights, renormalize, column)
    return weights, ids
