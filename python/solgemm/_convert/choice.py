"""Says why the library cannot, or should not, multiply by a weight."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn, strided

from solgemm._ops.functions import fits_experts
from solgemm._torch import PLAIN_TENSORS
from solgemm._weights.tensor import PackedWeight

DTYPES = (torch.bfloat16, torch.float16)
_WEIGHT_DTYPES = (*DTYPES, torch.float32)  # which autocast narrows
_WEIGHT_TYPES = (*PLAIN_TENSORS, PackedWeight)


def weight_obstacle(weight: Tensor, dims: int = 2) -> str | None:
    """Why the library cannot use this weight where it lies, if it cannot."""
    if type(weight) not in _WEIGHT_TYPES or weight.layout is not strided:
        return "its weight is not a plain tensor (quantised, sparse or sharded)"
    if weight.dtype not in _WEIGHT_DTYPES:
        return "its weight is not float16, bfloat16 or float32"
    if not (weight.is_cuda or weight.is_cpu):
        return "its weight is not on a CUDA or CPU device"
    if weight.dim() != dims:
        return f"its weight is not a {'matrix' if dims == 2 else 'stack of matrices'}"
    if weight.is_contiguous():
        return None
    if dims > 2 or weight.stride(1) != 1 or weight.stride(0) < weight.size(1):
        return "its weight's rows are not contiguous"
    return None


def sizes_obstacle(down_shape: Sequence[int]) -> str | None:
    """Of the layer of experts that has a stack of this shape."""
    if fits_experts(down_shape):
        return None
    return "it has over 1024 experts, or their sizes are no multiples of 8"


def holds_matrices(module: nn.Module) -> bool:
    return not isinstance(module, nn.Embedding) and any(
        not nn.parameter.is_lazy(p) and p.dim() > 1 for p in module.parameters(recurse=False)
    )
