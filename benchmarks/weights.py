"""Random weights that pack as trained ones do."""

import argparse
import math
from collections.abc import Mapping

import torch
from torch import Tensor

# An exception is a weight outside its row's best window of 16 exponents. Trained models have about
# 0.03%, of which normal weights bring 0.008%; zeros are the rest.
ZEROS = 0.0003 - 0.00008
BUNCH_DENSITY = 0.25


def layer_shapes(sizes: Mapping[str, int]) -> list[tuple[int, int]]:
    """Those of q, k, v, o, gate, up and down."""
    hidden, inner = sizes["hidden_size"], sizes["intermediate_size"]
    kv = hidden * sizes["num_key_value_heads"] // sizes["num_attention_heads"]
    return [*((rows, hidden) for rows in (hidden, kv, kv, hidden, inner, inner)), (hidden, inner)]


def random(options: argparse.Namespace, *shapes: tuple[int, int]) -> Tensor:
    """One matrix with the rows of all the shapes."""
    rows, columns = sum(shape[0] for shape in shapes), shapes[0][1]
    weight = torch.empty(rows, columns, device=options.device, dtype=options.dtype)
    add_exceptions(weight.normal_(std=columns**-0.5))
    return weight


def add_exceptions(weight: Tensor) -> None:
    """Half lie anywhere, a quarter in a few rows, and a quarter in a few columns."""
    quarter = round(weight.numel() * ZEROS / 4)

    def among(size: int, count: int) -> Tensor:
        return torch.randint(size, (count,), device=weight.device)

    for matrix in (weight, weight.T):
        rows, columns = matrix.shape
        few = among(rows, math.ceil(quarter / (columns * BUNCH_DENSITY)) or 1)
        matrix[few[among(len(few), quarter)], among(columns, quarter)] = 0
        matrix[among(rows, quarter), among(columns, quarter)] = 0
