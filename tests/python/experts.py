"""A mixture-of-experts layer from PyTorch's operations, and arguments for it."""

from functools import partial

import torch
import torch.nn.functional as F
from reference import randn

GATES = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": partial(F.gelu, approximate="tanh")}
ACTIVATIONS = [*GATES, "relu2"]


def torch_experts(x, gate_up, down, ids, weights, activation="silu"):
    result = torch.zeros_like(x)
    for expert in range(len(down)):
        tokens, slots = (ids == expert).nonzero(as_tuple=True)
        if len(tokens) == 0:
            continue
        inner = F.linear(x[tokens], gate_up[expert])
        gate, up = inner.chunk(2, -1)
        inner = GATES[activation](gate) * up if activation in GATES else inner.relu().square()
        rows = F.linear(inner, down[expert]) * weights[tokens, slots, None]
        result = result.index_add(0, tokens, rows.to(x.dtype))
    return result


def exact_experts(x, gate_up, down, ids, weights, activation="silu"):
    return torch_experts(
        x.double(), gate_up.double(), down.double(), ids, weights.double(), activation
    )


def layer(device="cpu", dtype=torch.bfloat16, activation="silu", tokens=19, sizes=(6, 3, 72, 40)):
    """Returns x, gate_up, down, ids and weights. The sizes are E, k, H and I."""
    experts, top_k, hidden, inner = sizes
    new = partial(randn, device=device, dtype=dtype)
    return [
        new(tokens, hidden),
        new(experts, inner if activation == "relu2" else 2 * inner, hidden) * hidden**-0.5,
        new(experts, hidden, inner) * inner**-0.5,
        torch.randint(experts, (tokens, top_k), device=device),
        torch.rand(tokens, top_k, device=device),
    ]
