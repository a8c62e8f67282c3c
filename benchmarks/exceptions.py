"""Packed weights with many exceptions, against the same weights dense.

Each contender is a CUDA graph that multiplies by several copies of Llama 3.1 8B's gate/up or down
weight in turn, so that none is in the L2 cache. The targets for the speed-up are 1.05 with up to 1%
of exceptions, and 1 / 1.3 with any values.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import solgemm
import timing
import weights

COPIES = 4


def scatter_zeros(weight: Tensor, share: float) -> Tensor:
    return weight.masked_fill_(torch.rand_like(weight, dtype=torch.float32) < share, 0)


def zero(weight: Tensor, rows: slice = slice(None), columns: slice = slice(None)) -> Tensor:
    weight[rows, columns] = 0
    return weight


def through_int8(weight: Tensor) -> Tensor:
    step = weight.float().abs().amax(1, keepdim=True) / 127
    return ((weight / step).round() * step).to(weight.dtype)


def any_exponents(weight: Tensor) -> Tensor:
    return torch.ldexp(weight, torch.randint_like(weight, -60, 20)).to(weight.dtype)


PATTERNS: dict[str, Callable[[Tensor], Tensor]] = {
    "trained": lambda weight: weight,
    "1%": partial(scatter_zeros, share=0.01),
    "int8": through_int8,
    "8-rows": partial(zero, rows=slice(8), columns=slice(None, None, 2)),
    "64-rows": partial(zero, rows=slice(64), columns=slice(None, None, 2)),
    "columns": partial(zero, columns=slice(None, None, 128)),
    "10%": partial(scatter_zeros, share=0.1),
    "any": any_exponents,
}


def through_each(x: Tensor, copies: list[Tensor]) -> Tensor:
    return [solgemm.linear(x, weight, constant_weights=True) for weight in copies][-1]


def measure(options: argparse.Namespace, part: tuple[str, str]) -> str:
    layer, pattern = part
    *_, gate, up, down = weights.layer_shapes(options.sizes)
    weight = PATTERNS[pattern](
        weights.random(options, *((down,) if layer == "down" else (gate, up)))
    )
    forms: dict[str, list[Tensor]] = {
        "dense": [weight.clone() for _ in range(COPIES)],
        "packed": [solgemm.pack(weight) for _ in range(COPIES)],
    }
    bits = 8 * forms["packed"][0].nbytes / weight.numel()
    rows = []
    for batch in options.batch:
        x = weight.new_empty(batch, weight.shape[1]).normal_()
        steps = {
            name: timing.captured(partial(through_each, x, copies), options.device)
            for name, copies in forms.items()
        }
        timing.require_same_bits(steps)
        times = timing.comparison(timing.time_steps(steps, options, 0), 1e6 / COPIES)
        rows.append(f"{layer:8}{pattern:8}{bits:6.2f} {batch:5} {times}")
    return "\n".join(rows)


def main() -> None:
    options = timing.parse_options(
        __doc__, batches=[1, 16, 64, 128], rounds=15, layer=("gate-up", "down"), pattern=[*PATTERNS]
    )
    if options.dtype is not torch.bfloat16:
        sys.exit("only bfloat16 weights can be packed")
    print("microseconds for one call")
    print(f"layer   pattern   bits batch {timing.comparison_heading('dense', 'packed')}")
    timing.run_each(itertools.product(options.layer, options.pattern), partial(measure, options))


if __name__ == "__main__":
    main()
