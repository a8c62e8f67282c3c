"""Packs every linear layer of Llama 3.1 8B on the GPU, against cloning them.

Times are the host's, with allocation and waits. The target is under 3 s for the 32 layers and the
head.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import solgemm
import timing
import weights


def seconds(function: Callable[[Tensor], Tensor], matrices: list[Tensor]) -> float:
    backend = torch.cuda if matrices[0].is_cuda else torch.cpu
    torch.cuda.empty_cache()  # a model is packed once, into memory that it has to ask for
    backend.synchronize()
    started = time.perf_counter()
    results = [function(matrix) for matrix in matrices]
    backend.synchronize()
    elapsed = time.perf_counter() - started
    del results
    return elapsed


def main() -> None:
    options = timing.parse_options(__doc__, batches=None, rounds=3, layers=32)
    if options.dtype is not torch.bfloat16:
        sys.exit("only bfloat16 weights can be packed")
    sizes = options.sizes
    shapes = weights.layer_shapes(sizes) * sizes["num_hidden_layers"]
    shapes.append((sizes["vocab_size"], sizes["hidden_size"]))
    matrices = [weights.random(options, shape) for shape in shapes]
    packed_bytes = 0
    for matrix in matrices:
        packed = solgemm.pack(matrix)
        if not torch.equal(solgemm.unpack(packed), matrix):
            sys.exit(f"weights of shape {list(matrix.shape)} did not come back")
        packed_bytes += packed.nbytes
    count = sum(matrix.numel() for matrix in matrices)
    print(f"{count / 1e9:.2f} G weights, in {8 * packed_bytes / count:.3f} bits each")
    measures = {f.__name__: partial(seconds, f, matrices) for f in (torch.clone, solgemm.pack)}
    print(f"milliseconds\n{timing.comparison_heading(*measures)}")
    print(timing.comparison(timing.interleaved(measures, options.rounds), 1e3))


if __name__ == "__main__":
    main()
