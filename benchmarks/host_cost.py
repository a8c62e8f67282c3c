"""The host's time for one eager call without gradients, against torch.nn.functional.linear."""

import argparse
import copy
import itertools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import torch
import torch.nn.functional as F

import solgemm
import timing

# Few enough to fit in the driver's queue, so that the host never waits for the GPU.
BURST = 100
MODES: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
}
FORMS = ("2-D", "3-D", "bias", "packed", "nn.Linear")


def host_seconds(mode: str, function: Callable[..., object], *arguments: torch.Tensor) -> float:
    if arguments[0].is_cuda:
        torch.cuda.synchronize()
    with MODES[mode]():
        started = time.perf_counter()
        for _ in range(BURST):
            function(*arguments)
        return (time.perf_counter() - started) / BURST


def measure(options: argparse.Namespace, part: tuple[str, str, int]) -> str:
    mode, form, batch = part
    size, place = options.sizes["hidden_size"], {"device": options.device, "dtype": options.dtype}
    layer = torch.nn.Linear(size, size, bias=form == "bias", **place)
    x = torch.randn((batch, 1, size) if form in ("3-D", "nn.Linear") else (batch, size), **place)
    if form == "nn.Linear":
        patched = copy.deepcopy(layer)
        solgemm.patch(patched, force=True)
        peer, ours = (partial(host_seconds, mode, module, x) for module in (layer, patched))
    elif form == "packed":
        peer = partial(host_seconds, mode, F.linear, x, layer.weight)
        ours = partial(host_seconds, mode, solgemm.linear, x, solgemm.pack(layer.weight))
    else:
        peer, ours = (
            partial(host_seconds, mode, function, x, *layer.parameters())
            for function in (F.linear, solgemm.linear)
        )
    times = timing.interleaved({"peer": peer, "ours": ours}, options.rounds)
    return f"{mode:14} {form:9} {batch:5} {timing.comparison(times, 1e6)}"


def main() -> None:
    options = timing.parse_options(__doc__, batches=[1, 64], rounds=50)
    print("microseconds of the host's time per call")
    print(f"{'mode':14} {'call':9} batch {timing.comparison_heading('PyTorch', 'solgemm')}")
    forms = [form for form in FORMS if form != "packed" or options.dtype is torch.bfloat16]
    timing.run_each(itertools.product(MODES, forms, options.batch), partial(measure, options))


if __name__ == "__main__":
    main()
