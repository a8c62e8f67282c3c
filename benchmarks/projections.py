"""A Llama 3.1 8B layer's four projections, against what a serving engine does.

The engine merges QKV and gate/up, calls cuBLAS, and follows gate/up with one activation kernel.
Both run as CUDA graphs over several layers' weights, so that none is found in the L2 cache.
The column "constant" is solgemm with constant_weights=True.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

import solgemm
import timing

LAYERS = 8
BLOCK = 1024
Projection = Callable[[Tensor, Tensor], Tensor]


class Layer(NamedTuple):
    qkv: Tensor
    output: Tensor
    gate_up: Tensor
    down: Tensor


@triton.jit  # type: ignore[untyped-decorator]
def silu_and_mul(merged, out, width: tl.constexpr, block: tl.constexpr) -> None:  # type: ignore[no-untyped-def]  # noqa: ANN001
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    inside = columns < width
    gate = tl.load(merged + 2 * row * width + columns, inside).to(tl.float32)
    up = tl.load(merged + (2 * row + 1) * width + columns, inside).to(tl.float32)
    tl.store(out + row * width + columns, gate * tl.sigmoid(gate) * up, inside)


def engine_swiglu(x: Tensor, weight: Tensor) -> Tensor:
    merged = F.linear(x, weight)
    rows, width = x.shape[0], weight.shape[0] // 2
    if not x.is_cuda:
        return F.silu(merged[:, :width]) * merged[:, width:]
    out = x.new_empty(rows, width)
    silu_and_mul[rows, triton.cdiv(width, BLOCK)](merged, out, width, BLOCK)
    return out


def random_layer(options: argparse.Namespace) -> Layer:
    def weight(rows: int, columns: int) -> Tensor:
        empty = torch.empty(rows, columns, device=options.device, dtype=options.dtype)
        return empty.normal_(std=columns**-0.5)

    sizes = options.sizes
    hidden, inner = sizes["hidden_size"], sizes["intermediate_size"]
    kv = hidden * sizes["num_key_value_heads"] // sizes["num_attention_heads"]
    return Layer(
        qkv=weight(hidden + 2 * kv, hidden),
        output=weight(hidden, hidden),
        gate_up=weight(2 * inner, hidden),
        down=weight(hidden, inner),
    )


def project(x: Tensor, layers: list[Layer], linear: Projection, swiglu: Projection) -> Tensor:
    # Each layer starts from x: with no norms between them, the values would die away.
    for layer in layers:
        queries = linear(x, layer.qkv)[:, : x.shape[1]]
        result = linear(swiglu(linear(queries, layer.output), layer.gate_up), layer.down)
    return result


def measure(layers: list[Layer], options: argparse.Namespace, batch: int) -> str:
    device = options.device
    x = torch.randn(batch, options.sizes["hidden_size"], device=device, dtype=options.dtype)
    ours = (solgemm.linear, solgemm.swiglu)
    contenders: dict[str, list[Projection]] = {
        "engine": [F.linear, engine_swiglu],
        "solgemm": list(ours),
        "constant": [partial(function, constant_weights=True) for function in ours],
    }
    steps = {
        name: timing.captured(partial(project, x, layers, *functions), device)
        for name, functions in contenders.items()
    }
    times = timing.time_steps(steps, options, 4 * torch.finfo(options.dtype).eps)
    return f"{batch:5} {timing.comparison(times, 1e6 / len(layers))}"


def main() -> None:
    options = timing.parse_options(__doc__, batches=[1, 16, 64, 128, 256, 1024], rounds=30)
    layers = [random_layer(options) for _ in range(LAYERS)]
    print("microseconds per layer")
    print(f"batch {timing.comparison_heading('engine', 'solgemm', 'constant')}")
    timing.run_each(options.batch, partial(measure, layers, options))


if __name__ == "__main__":
    main()
