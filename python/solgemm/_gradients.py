"""The backward passes. They are PyTorch operations, so they can be differentiated again."""

import math
from typing import Any

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def save_inputs(ctx: Any, inputs: tuple[Tensor | None, ...], output: Tensor) -> None:  # noqa: ANN401
    ctx.save_for_backward(*inputs)


def _rows(tensor: Tensor) -> Tensor:
    # Not -1, which is ambiguous for an empty tensor.
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def linear_backward(ctx: Any, grad: Tensor) -> Gradients:  # noqa: ANN401
    x, weight, bias = ctx.saved_tensors
    rows, matrix = _rows(x), _rows(weight)
    grad = grad.reshape(rows.shape[0], matrix.shape[0])
    return (
        (grad @ matrix).reshape(x.shape) if ctx.needs_input_grad[0] else None,
        (grad.T @ rows).reshape(weight.shape) if ctx.needs_input_grad[1] else None,
        grad.sum_to_size(bias.shape) if bias is not None and ctx.needs_input_grad[2] else None,
    )


def swiglu_backward(ctx: Any, grad: Tensor) -> Gradients:  # noqa: ANN401
    x, weight, up_weight = ctx.saved_tensors
    rows, grad = _rows(x), _rows(grad).float()
    gate_matrix, up_matrix = weight.tensor_split(2) if up_weight is None else (weight, up_weight)
    # The forward pass never stored these.
    gate, up = (rows @ gate_matrix.T).float(), (rows @ up_matrix.T).float()
    sigmoid = torch.sigmoid(gate)
    grad_gate = (grad * up * sigmoid * (1 + gate * (1 - sigmoid))).to(x.dtype)
    grad_up = (grad * gate * sigmoid).to(x.dtype)

    grad_x = grad_weight = grad_up_weight = None
    if ctx.needs_input_grad[0]:
        grad_x = torch.addmm(grad_gate @ gate_matrix, grad_up, up_matrix).reshape(x.shape)
    if ctx.needs_input_grad[1]:
        grad_rows = torch.cat((grad_gate, grad_up), dim=1) if up_weight is None else grad_gate
        grad_weight = grad_rows.T @ rows
    if up_weight is not None and ctx.needs_input_grad[2]:
        grad_up_weight = grad_up.T @ rows
    return grad_x, grad_weight, grad_up_weight
