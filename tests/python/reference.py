"""Results in fp64, and how close to them a right answer is."""

import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

ROOT = Path(__file__).resolve().parents[2]


def randn(*shape, device="cpu", dtype=torch.float16):
    return torch.randn(shape).to(device, dtype)


def exact_linear(x, weight, bias=None):
    result = F.linear(x.double(), weight.double())
    return result if bias is None else result + bias.double()


def exact_swiglu(x, weight, up_weight=None):
    merged = weight if up_weight is None else torch.cat((weight, up_weight))
    gate, up = exact_linear(x, merged).tensor_split(2, dim=-1)
    return F.silu(gate) * up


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
