"""Results in fp64, and how close to them a right answer is."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import solgemm

ROOT = Path(__file__).resolve().parents[2]


def torchscript(name):
    """That function of torch.jit as a test's parameter. PyTorch 2.16 has removed them."""
    removed = pytest.mark.skipif(torch.__version__ >= "2.16", reason="TorchScript is removed")
    return pytest.param(getattr(torch.jit, name, None), id=name, marks=removed)


TRACERS = [torchscript("trace"), pytest.param(lambda f, x: make_fx(f)(x), id="fx")]


def randn(*shape, device="cpu", dtype=torch.float16):
    return torch.randn(shape).to(device, dtype)


def exact_linear(x, weight, bias=None):
    result = F.linear(x.double(), weight.double())
    return result if bias is None else result + bias.double()


def torch_gated(activation, x, weight, up_weight=None):
    weights = weight.tensor_split(2) if up_weight is None else (weight, up_weight)
    gate, up = (F.linear(x, matrix) for matrix in weights)
    return activation(gate) * up


def exact_gated(activation, *tensors):
    return torch_gated(activation, *(tensor.double() for tensor in tensors))


exact_swiglu = partial(exact_gated, F.silu)

# Each gated function, and its activation.
GATES = {
    "swiglu": (solgemm.swiglu, F.silu),
    "geglu": (solgemm.geglu, F.gelu),
    "geglu tanh": (partial(solgemm.geglu, approximate="tanh"), partial(F.gelu, approximate="tanh")),
}


def torch_linear(x, weight, bias=None):
    result = F.linear(x, weight)
    return result if bias is None else result + bias


# Each form of call: the function, the same from PyTorch's operations, and its arguments' shapes.
CALLS = {
    "linear": (solgemm.linear, torch_linear, [(2, 5, 64), (48, 64)]),
    "bias": (solgemm.linear, torch_linear, [(5, 64), (48, 64), (48,)]),
    "one bias": (solgemm.linear, torch_linear, [(64,), (48, 64), ()]),
    "vector weight": (solgemm.linear, torch_linear, [(5, 64), (64,)]),
    "fp32": (
        partial(solgemm.linear, out_dtype=torch.float32),
        torch_linear,
        [(5, 64), (48, 64), (48,)],
    ),
} | {
    f"{form} {name}": (function, partial(torch_gated, activation), shapes)
    for name, (function, activation) in GATES.items()
    for form, shapes in (
        ("merged", [(2, 5, 64), (96, 64)]),
        ("split", [(5, 64), (48, 64), (48, 64)]),
    )
}


each_product = pytest.mark.parametrize(
    "function",
    [CALLS[call][0] for call in ("linear", "fp32", "split swiglu", "split geglu")],
    ids=["linear", "fp32", "swiglu", "geglu"],
)


def leaves(shapes, **options):
    return [(randn(*shape, **options) / 2).requires_grad_() for shape in shapes]


def same_bits(left, right):
    """Unlike torch.equal, tells the zeros apart and takes a NaN for itself."""
    return (left.dtype, left.shape) == (right.dtype, right.shape) and torch.equal(
        left.flatten().view(torch.uint8), right.flatten().view(torch.uint8)
    )


def assert_rounds_from(actual, exact):
    """One rounding of the output, and fp32 sums of a few hundred unit terms."""
    torch.testing.assert_close(
        actual.double(), exact, rtol=torch.finfo(actual.dtype).eps, atol=2e-3
    )


def relative_error(actual, exact):
    return ((actual.double() - exact.double()).norm() / exact.double().norm()).item()


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
