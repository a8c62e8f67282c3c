"""The public function."""

from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from solgemm._native import operators
from solgemm._ops.experts import operators as _definitions  # noqa: F401
from solgemm._ops.experts.launch import layer
from solgemm._ops.functions import PLAIN, PLAIN_OR_PACKED
from solgemm._torch import has_autocast, is_intercepted
from solgemm._weights.tensor import as_stack


def experts(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    ids: Tensor,
    weights: Tensor,
    activation: str = "silu",
    *,
    sm_limit: int | None = None,
) -> Tensor:
    """Returns a mixture-of-experts layer's `[T, H]` output, without waiting for the GPU.

    Row t is the sum over slots j of `weights[t, j]` times expert `ids[t, j]`'s MLP of `x[t]`. Its
    bits depend on no other token.

    Args:
        x: `[T, H]`, with any strides.
        gate_up: `[E, 2 * I, H]` with the gate half first, or `[E, I, H]` for "relu2"; float16 or
            bfloat16, with contiguous rows, or packed. It is never copied.
        down: `[E, H, I]`, likewise.
        ids: `[T, k]`, int32 or int64. A slot whose id is negative, or E or more, adds nothing.
        weights: `[T, k]`, float32 or of x's type.
        activation: "silu", "gelu", "gelu_tanh", or "relu2", which has no gate.
        sm_limit: As for `linear`.
    """
    if (
        is_compiling()
        or not (type(x) in PLAIN and type(ids) in PLAIN and type(weights) in PLAIN)
        or not (type(gate_up) in PLAIN_OR_PACKED and type(down) in PLAIN_OR_PACKED)
        or is_intercepted()
        or has_autocast()
        or (is_grad_enabled() and any(t.requires_grad for t in (x, gate_up, down, weights)))
    ):
        result: Tensor = operators.experts.default(
            x, gate_up, down, ids, weights, activation=activation, sm_limit=sm_limit
        )
        return result
    (gate_up, gate_up_shape), (down, down_shape) = as_stack(gate_up), as_stack(down)
    return layer(x, gate_up, down, ids, weights, activation, gate_up_shape, down_shape, sm_limit)
