"""The activations of gated products and of experts. Another one is another row of a table."""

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


class ExpertActivation(NamedTuple):
    """As Activation, of all that an expert's first product gives."""

    number: int  # its solgemm_activation
    function: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]


def _gated(number: int, activation: Activation) -> ExpertActivation:
    def function(both: Tensor) -> Tensor:
        gate, up = both.chunk(2, -1)
        return activation.function(gate) * up

    def backward(grad: Tensor, both: Tensor) -> Tensor:
        gate, up = both.chunk(2, -1)
        return torch.cat(
            (activation.backward(grad * up, gate), grad * activation.function(gate)), -1
        )

    return ExpertActivation(number, function, backward)


EXPERT_ACTIVATIONS = {
    "silu": _gated(0, ACTIVATIONS["silu"]),
    "gelu": _gated(1, ACTIVATIONS["gelu"]),
    "gelu_tanh": _gated(2, ACTIVATIONS["gelu_tanh"]),
    "relu2": ExpertActivation(
        3, lambda up: up.relu().square(), lambda grad, up: 2 * grad * up.relu()
    ),
}


def expert_activation(name: str) -> ExpertActivation:
    if name not in EXPERT_ACTIVATIONS:
        known = ", ".join(map(repr, EXPERT_ACTIVATIONS))
        raise RuntimeError(f"solgemm: activation is {name!r}; expected one of {known}")
    return EXPERT_ACTIVATIONS[name]
