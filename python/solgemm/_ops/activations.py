"""The activations of gated products. Another one is another row of the table."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from solgemm import _torch


class Activation(NamedTuple):
    epilogue: int  # its solgemm_epilogue
    function: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # the first argument times the slope at the second
    formulas: str | None = None  # optional, for speed: both functions in C++, for fused_backward


def _silu_backward(grad: Tensor, gate: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        result: Tensor = torch.ops.aten.silu_backward(grad, gate)  # has no derivative of its own
        return result
    sigmoid = gate.sigmoid()
    return grad * sigmoid * (1 + gate * (1 - sigmoid))


def _gelu(epilogue: int, approximate: str) -> Activation:
    backward = partial(torch.ops.aten.gelu_backward, approximate=approximate)
    return Activation(epilogue, partial(F.gelu, approximate=approximate), backward)


_SILU = """T divisor = 1 + expf(-gate), sigmoid = 1 / divisor;
           value = gate / divisor;
           of_gate = of_value * sigmoid * (1 + gate * (1 - sigmoid));"""

ACTIVATIONS = {
    "silu": Activation(1, F.silu, _silu_backward, _SILU),
    "gelu": _gelu(2, "none"),
    "gelu_tanh": _gelu(3, "tanh"),
}


@cache
def fused_backward(
    name: str, dtype: torch.dtype, device: torch.device
) -> Callable[..., tuple[Tensor, Tensor]] | None:
    """From grad, gate and up to their gradients in 5 passes over memory, where operations take 11.

    It rounds where they do, so that both give the same bits. PyTorch compiles it at first use, as
    it does its own rarer elementwise kernels.
    """
    formulas = ACTIVATIONS[name].formulas
    if formulas is None or device.type != "cuda":
        return None
    element = "BFloat16" if dtype is torch.bfloat16 else "Half"
    kernel = _torch.compile_elementwise(
        f"""template <typename T>
        void gated_{name}_backward_{element}(T grad, T gate, T up, T& of_gate, T& of_up) {{
          T value;
          T of_value = at::{element}(grad * up);
          {formulas}
          T rounded = at::{element}(value);
          of_up = grad * rounded;
        }}""",
        outputs=2,
    )
    sample = torch.zeros(8, dtype=dtype, device=device)
    try:
        kernel(sample, sample, sample)
    except RuntimeError:
        return None  # some installations cannot find NVRTC's files
    return kernel


def gelu_name(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"solgemm: approximate is {approximate!r}; expected 'none' or 'tanh'")
    return "gelu" if approximate == "none" else "gelu_tanh"
