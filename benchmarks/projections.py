"""A Llama 3.1 8B layer's four projections, against what a serving engine does.

The engine merges QKV and gate/up, calls cuBLAS, and follows gate/up with one activation kernel.
Both run as CUDA graphs over several layers' weights, so that none is found in the L2 cache.
The column "constant" is solgemm with constant_weights=True. In bfloat16, "packed" and "both" are
the same two on packed weights, whose target is 1.40 at batch 1 to 64.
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
import weights

BLOCK = 1024
Projection = Callable[[Tensor, Tensor], Tensor]
Step = Callable[[Tensor], Tensor]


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
    shapes = weights.layer_shapes(options.sizes)
    return Layer(
        qkv=weights.random(options, *shapes[:3]),
        output=weights.random(options, shapes[3]),
        gate_up=weights.random(options, *shapes[4:6]),
        down=weights.random(options, shapes[6]),
    )


def project(layers: list[Layer], linear: Projection, swiglu: Projection, x: Tensor) -> Tensor:
    # Each layer starts from x: with no norms between them, the values would die away.
    for layer in layers:
        queries = linear(x, layer.qkv)[:, : x.shape[1]]
        result = linear(swiglu(linear(queries, layer.output), layer.gate_up), layer.down)
    return result


def measure(steps: dict[str, Step], options: argparse.Namespace, batch: int) -> str:
    device, sizes = options.device, options.sizes
    x = torch.randn(batch, sizes["hidden_size"], device=device, dtype=options.dtype)
    graphs = {name: timing.captured(partial(step, x), device) for name, step in steps.items()}
    timing.require_same_bits({name: graphs[name] for name in steps if name != "engine"})
    times = timing.time_steps(graphs, options, 4 * torch.finfo(options.dtype).eps)
    return f"{batch:5} {timing.comparison(times, 1e6 / sizes['num_hidden_layers'])}"


def main() -> None:
    options = timing.parse_options(__doc__, [1, 16, 64, 128, 256, 1024], rounds=30, layers=8)
    layers = [random_layer(options) for _ in range(options.sizes["num_hidden_layers"])]

    def ours(layers: list[Layer], constant_weights: bool) -> Step:
        linear, swiglu = (
            partial(function, constant_weights=constant_weights)
            for function in (solgemm.linear, solgemm.swiglu)
        )
        return partial(project, layers, linear, swiglu)

    steps: dict[str, Step] = {
        "engine": partial(project, layers, F.linear, engine_swiglu),
        "solgemm": ours(layers, False),
        "constant": ours(layers, True),
    }
    if options.dtype is torch.bfloat16:
        packed = [Layer(*map(solgemm.pack, layer)) for layer in layers]
        steps |= {"packed": ours(packed, False), "both": ours(packed, True)}
    print("microseconds per layer")
    print(f"batch {timing.comparison_heading(*steps)}")
    timing.run_each(options.batch, partial(measure, steps, options))


if __name__ == "__main__":
    main()
