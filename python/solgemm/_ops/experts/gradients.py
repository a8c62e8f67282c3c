"""The gradients of a layer, from PyTorch's grouped products on the slots sorted by expert.

Forward keeps gate and up in that order, wherever backward need not differentiate them.
"""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from solgemm import _torch
from solgemm._native import operators
from solgemm._ops import autograd
from solgemm._ops.activations import ACTIVATIONS, expert_activation
from solgemm._ops.experts.launch import layer_operator


def autograd_kernel(keys: torch.DispatchKeySet, *tensors: Any, **options: Any) -> Any:
    if autograd.needs_gradient(tensors):
        if options.get("activation", "silu") in ACTIVATIONS and not _torch.has_transforms():
            options["keeps"] = True
    elif autograd.has_no_derivative(keys, tensors):
        return layer_operator(*tensors, **options)
    return autograd.recorded(Experts, operators._experts.default, keys, tensors, options)


class Experts(Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *tensors, ctx.options, run = arguments
        result, kept = run()
        ctx.save_for_backward(*tensors, kept)
        ctx.mark_non_differentiable(kept)
        ctx.set_materialize_grads(False)
        return result, kept

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (grad, _), (x, gate_up, down, ids, weights, *kept) = grads, ctx.saved_tensors
        if grad is None:
            return (None,) * 7
        if torch.is_grad_enabled() or not ctx.options.get("keeps"):
            kept = [None]
        # This and the pop below let gate and up go before their weights' gradient comes.
        if not torch.compiler.is_compiling():
            ctx.maybe_clear_saved_tensors()
        gate_up = autograd.dense_weight(gate_up, ctx.options.get("gate_up_shape"), grad)
        down = autograd.dense_weight(down, ctx.options.get("down_shape"), grad)
        wanted = ctx.needs_input_grad[:5]
        # PyTorch can run grouped products in float16, but not trace them.
        compute = operators._experts_backward if _torch.has_dispatch_mode() else gradients
        activation = ctx.options.get("activation", "silu")
        found = iter(compute(grad, x, gate_up, down, ids, weights, kept.pop(), activation, wanted))
        return *(next(found) if is_wanted else None for is_wanted in wanted), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise RuntimeError("solgemm: experts has no forward-mode derivative; use reverse mode")


class _SortedSlots:
    """Slots with no expert come last. No product writes their rows, which may hold anything."""

    def __init__(self, ids: Tensor, experts: int) -> None:
        # A GPU sorts with a kernel for each byte of the keys, and the host may not keep up.
        keys = ids.clamp(-1, experts).short().remainder_(experts + 1)
        self._is_unused = keys == experts
        sorted_ids, self._slots = keys.flatten().sort(stable=True)
        numbers = torch.arange(experts, dtype=keys.dtype, device=ids.device)
        self._ends = torch.searchsorted(sorted_ids, numbers, right=True, out_int32=True)
        self._tokens = (self._slots // ids.shape[1]).masked_fill_(sorted_ids == experts, len(ids))
        places = torch.arange(ids.numel(), device=ids.device)
        self._places = places.scatter(0, self._slots, places).view(ids.shape)

    def of_tokens(self, rows: Tensor) -> Tensor:
        return F.pad(rows, (0, 0, 0, 1))[self._tokens]

    def of_slots(self, values: Tensor) -> Tensor:
        return values.masked_fill(self._is_unused, 0).flatten()[self._slots, None]

    def to_slots(self, rows: Tensor) -> Tensor:
        return rows[self._places].masked_fill_(self._is_unused[..., None], 0)

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        return F.grouped_mm(left, right, offs=self._ends)


def by_pytorch(
    x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor, activation: str
) -> Tensor:
    """The layer itself from the same products, to check ours against."""
    slots = _SortedSlots(ids, len(down))
    activated = expert_activation(activation).function(
        slots.multiply(slots.of_tokens(x), gate_up.mT)
    )
    return (
        (slots.to_slots(slots.multiply(activated, down.mT)) * weights[..., None]).sum(1).to(x.dtype)
    )


def gradients(
    grad: Tensor,
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    ids: Tensor,
    weights: Tensor,
    preactivations: Tensor | None,
    activation_name: str,
    wanted: Sequence[bool],
) -> list[Tensor]:
    """Those that are wanted, of the five inputs."""
    if ids.numel() == 0:
        inputs = zip((x, gate_up, down, ids, weights), wanted, strict=True)
        return [tensor.new_zeros(tensor.shape) for tensor, is_wanted in inputs if is_wanted]
    for_x, for_gate_up, for_down, _, for_weights = wanted
    activation, slots = expert_activation(activation_name), _SortedSlots(ids, len(down))
    grad, scales = slots.of_tokens(grad), slots.of_slots(weights)
    if preactivations is None or for_gate_up:
        tokens = slots.of_tokens(x)
    if preactivations is None:
        preactivations = slots.multiply(tokens, gate_up.mT)
    activated, inner = activation.function(preactivations), slots.multiply(grad, down)
    found = []  # from the last input to the first
    if for_weights:
        zero = inner.new_zeros(1, dtype=torch.float32)  # widens the products with no copy
        products = zero.addcmul(inner, activated).sum(1, keepdim=True)
        found.append(slots.to_slots(products)[..., 0].to(weights.dtype))
    if for_down:
        found.append(slots.multiply(grad.T, _scaled(activated, scales)))
    del grad, activated
    if for_x or for_gate_up:
        inner = activation.backward(_scaled(inner, scales), preactivations)
    del preactivations
    # This precedes the largest gradient, so that its temporaries are gone by then.
    of_x = [slots.to_slots(slots.multiply(inner, gate_up)).sum(1).to(x.dtype)] if for_x else []
    if for_gate_up:
        found.append(slots.multiply(inner.T, tokens))
    return [each.contiguous() for each in (*of_x, *reversed(found))]


def _scaled(rows: Tensor, scales: Tensor) -> Tensor:
    """It may overwrite the rows, which spares a copy in float32."""
    return rows.mul_(scales) if autograd.is_plain(rows, scales) else (rows * scales).to(rows.dtype)
