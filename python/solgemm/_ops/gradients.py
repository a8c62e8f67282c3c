"""The derivatives of the product operator, in reverse and in forward mode.

They are PyTorch operations, so they can be differentiated again.
"""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function, forward_ad

from solgemm import _torch
from solgemm._native import operators
from solgemm._ops import autograd
from solgemm._ops.activations import ACTIVATIONS
from solgemm._ops.launch import product_operator


def autograd_kernel(keys: torch.DispatchKeySet, *tensors: Any, **options: Any) -> list[Tensor]:
    results = 3 if options.get("preactivations") else 1
    if autograd.needs_gradient(tensors):
        options = _for_training(options)
    elif autograd.has_no_derivative(keys, tensors):
        return product_operator(*tensors, **options)  # as compiled inference does at every call
    outputs = autograd.recorded(Product, operators._product.default, keys, tensors, options)
    return list(outputs[:results])


def recorded_product(*tensors: Any, **options: Any) -> Tensor:
    """What the operator does for plain eager training, in half of the host's time."""
    options = _for_training(options)
    run = partial(product_operator, *tensors, **options)
    result: Tensor = Product.apply(*tensors, options, run)[0]  # type: ignore[no-untyped-call]
    return result


def _for_training(options: dict[str, Any]) -> dict[str, Any]:
    # Backward needs gate and up, and an optimiser writes the weights.
    return options | {"preactivations": bool(options.get("activation")), "constant_weights": False}


class Product(Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        x, weight, up_weight, bias, ctx.options, run = arguments
        result, *preactivations = run()
        for_x, for_weight, for_up_weight = ctx.needs_input_grad[:3]
        ctx.save_for_backward(
            x if for_weight or for_up_weight else None,
            weight if for_x else None,
            up_weight if for_x else None,
            *preactivations[: 2 if for_x or for_weight else 1],
        )
        ctx.save_for_forward(x, weight, up_weight)
        ctx.set_materialize_grads(False)
        ctx.shapes = x.shape, weight.shape, None if bias is None else bias.shape
        ctx.dtype, ctx.merged = x.dtype, up_weight is None
        return result, *preactivations

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(grad is None for grad in grads):
            return (None,) * 6
        backward = _gated_backward if ctx.options.get("activation") else _linear_backward
        return *backward(ctx, *grads), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, ...]:
        # As in forward, for the outer levels. This level's own tangents must stay out of it.
        with _torch.set_forward_grad_enabled(True):
            x, weight, up_weight = (
                None if tensor is None else forward_ad.unpack_dual(tensor, level=0).primal
                for tensor in ctx.saved_tensors
            )
            jvp = _gated_jvp if ctx.options.get("activation") else _linear_jvp
            return jvp(ctx, x, weight, up_weight, *tangents[:4])


def _rows(tensor: Tensor) -> Tensor:
    # Not -1, which is ambiguous for an empty tensor.
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _dense(ctx: Any, weight: Tensor, grad: Tensor | None = None) -> Tensor:
    return autograd.dense_weight(weight, ctx.options.get("packed_shape"), grad)


def _gate_and_up_weights(
    ctx: Any, weight: Tensor, up_weight: Any, grad: Tensor | None = None
) -> Any:
    if ctx.merged:
        return _dense(ctx, weight, grad).tensor_split(2)
    return _dense(ctx, weight, grad), _dense(ctx, up_weight, grad)


def _sum(*terms: Tensor | None) -> Any:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _linear_backward(ctx: Any, grad: Any) -> tuple[Tensor | None, ...]:
    x, weight, _ = ctx.saved_tensors
    x_shape, weight_shape, bias_shape = ctx.shapes
    for_x, for_weight, _, for_bias = ctx.needs_input_grad[:4]
    grad = grad.reshape(math.prod(x_shape[:-1]), math.prod(grad.shape[len(x_shape) - 1 :]))
    grad_bias = grad.sum_to_size(bias_shape).to(ctx.dtype) if for_bias else None
    grad = grad.to(ctx.dtype)
    grad_x = (grad @ _rows(_dense(ctx, weight, grad))).reshape(x_shape) if for_x else None
    grad_weight = (grad.T @ _rows(x)).reshape(weight_shape) if for_weight else None
    return grad_x, grad_weight, None, grad_bias


def _gated_backward(ctx: Any, grad: Any, grad_gate: Any, grad_up: Any) -> tuple[Tensor | None, ...]:
    """Gate and up have gradients of their own only in a second derivative."""
    x, weight, up_weight, gate, *up = ctx.saved_tensors
    if not torch.compiler.is_compiling():
        ctx.maybe_clear_saved_tensors()  # so that gate and up go before the weights' gradients come
    for_x, for_weight, for_up_weight = ctx.needs_input_grad[:3]
    grad = torch.zeros_like(gate) if grad is None else grad
    of_gate, of_up = _through_gate(ctx.options["activation"], grad, gate, *up)
    grad_gate = None if of_gate is None else _rows(_sum(of_gate, grad_gate))
    grad_up = _rows(_sum(of_up, grad_up))
    del gate, up, of_gate, of_up

    grad_x = grad_weight = grad_up_weight = None
    if for_x:
        matrices = _gate_and_up_weights(ctx, weight, up_weight, grad_gate)
        grad_x = grad_gate @ matrices[0]  # of another type if backward runs under autocast
        in_place = autograd.is_plain(grad_x, grad_up) and grad_x.dtype is grad_up.dtype
        grad_x = (grad_x.addmm_ if in_place else grad_x.addmm)(grad_up, matrices[1])
        grad_x = grad_x.reshape(ctx.shapes[0])
        del matrices
    if for_weight and ctx.merged:
        grad_weight = _stacked_products(grad_gate.T, grad_up.T, _rows(x))
    elif for_weight:
        grad_weight = grad_gate.T @ _rows(x)
    del grad_gate
    if for_up_weight:
        grad_up_weight = grad_up.T @ _rows(x)
    return grad_x, grad_weight, grad_up_weight, None


def _through_gate(
    name: str, grad: Tensor, gate: Tensor, up: Tensor | None = None
) -> tuple[Tensor | None, Tensor]:
    """The gradients of gate, if `up` was kept for that, and of up."""
    activation = ACTIVATIONS[name]
    if up is None:
        return None, grad * activation.function(gate)
    return activation.backward(grad * up, gate), grad * activation.function(gate)


def _stacked_products(top: Tensor, bottom: Tensor, right: Tensor) -> Tensor:
    if not autograd.is_plain(top, right):  # a compiler removes this copy by itself
        return torch.cat((top @ right, bottom @ right))
    result = right.new_empty(2 * top.shape[0], right.shape[1])
    for left, half in zip((top, bottom), result.tensor_split(2), strict=True):
        torch.mm(left, right, out=half)
    return result


def _tangent(x: Tensor, weight: Tensor, of_x: Tensor | None, of_weight: Tensor | None) -> Any:
    return _sum(
        None if of_x is None else F.linear(of_x, weight),
        None if of_weight is None else F.linear(x, of_weight),
    )


def _linear_jvp(ctx: Any, x: Any, weight: Any, _: Any, *tangents: Any) -> tuple[Tensor, ...]:
    of_x, of_weight, _, of_bias = tangents
    weight = _dense(ctx, weight)
    if of_bias is not None:
        of_bias = of_bias.expand(*x.shape[:-1], math.prod(weight.shape[:-1]))
        of_bias = of_bias.reshape((*x.shape[:-1], *weight.shape[:-1])).clone()
    tangent = _sum(_tangent(x, weight, of_x, of_weight), of_bias)
    return (tangent.to(ctx.options.get("out_dtype") or x.dtype),)


def _gated_jvp(ctx: Any, x: Any, weight: Any, up_weight: Any, *tangents: Any) -> tuple[Tensor, ...]:
    of_x, of_weight, of_up_weight, _ = tangents
    activation = ACTIVATIONS[ctx.options["activation"]]
    matrices = _gate_and_up_weights(ctx, weight, up_weight)
    gate, up = (F.linear(x, matrix) for matrix in matrices)
    halved = ctx.merged and of_weight is not None
    of_matrices = of_weight.tensor_split(2) if halved else (of_weight, of_up_weight)
    of_gate, of_up = (
        torch.zeros_like(gate) if of_x is None and of is None else _tangent(x, matrix, of_x, of)
        for matrix, of in zip(matrices, of_matrices, strict=True)
    )
    of_result = activation.backward(of_gate, gate) * up + activation.function(gate) * of_up
    return (of_result, of_gate, of_up) if ctx.options.get("preactivations") else (of_result,)
