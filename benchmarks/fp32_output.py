"""Llama 3.1 8B's logits in fp32, against torch.mm(out_dtype=torch.float32).

Both run as CUDA graphs, on weights twenty times the size of the L2 cache. The target is above 1.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import solgemm
import timing
import weights


def torch_logits(x: Tensor, weight: Tensor) -> Tensor:
    if x.is_cuda:
        return torch.mm(x, weight.T, out_dtype=torch.float32)
    return torch.mm(x.float(), weight.T.float())


def measure(weight: Tensor, options: argparse.Namespace, batch: int) -> str:
    x = weight.new_empty(batch, weight.shape[1]).normal_()
    functions: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "torch.mm": torch_logits,
        "solgemm": partial(solgemm.linear, out_dtype=torch.float32),
    }
    steps = {
        name: timing.captured(partial(function, x, weight), options.device)
        for name, function in functions.items()
    }
    return f"{batch:5} {timing.comparison(timing.time_steps(steps, options, 1e-4), 1e6)}"


def main() -> None:
    options = timing.parse_options(__doc__, batches=[1, 64, 256], rounds=50)
    weight = weights.random(options, (options.sizes["vocab_size"], options.sizes["hidden_size"]))
    print(f"microseconds for {weight.shape[0]} x {weight.shape[1]}")
    print(f"batch {timing.comparison_heading('torch.mm', 'solgemm')}")
    timing.run_each(options.batch, partial(measure, weight, options))


if __name__ == "__main__":
    main()
