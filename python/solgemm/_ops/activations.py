"""The activations of gated products. Another one is another row of the table."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Activation(NamedTuple):
    epilogue: int  # its solgemm_epilogue
    function: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # the first argument times the slope at the second


def _silu_backward(grad: Tensor, gate: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        result: Tensor = torch.ops.aten.silu_backward(grad, gate)  # has no derivative of its own
        return result
    sigmoid = gate.sigmoid()
    return grad * sigmoid * (1 + gate * (1 - sigmoid))


def _gelu(epilogue: int, approximate: str) -> Activation:
    backward = partial(torch.ops.aten.gelu_backward, approximate=approximate)
    return Activation(epilogue, partial(F.gelu, approximate=approximate), backward)


ACTIVATIONS = {
    "silu": Activation(1, F.silu, _silu_backward),
    "gelu": _gelu(2, "none"),
    "gelu_tanh": _gelu(3, "tanh"),
}


def gelu_name(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"solgemm: approximate is {approximate!r}; expected 'none' or 'tanh'")
    return "gelu" if approximate == "none" else "gelu_tanh"
