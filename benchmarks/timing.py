"""What the benchmarks share: options, CUDA graphs and interleaved timing."""

import argparse
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch

import solgemm

Step = Callable[[], object]
Part = TypeVar("Part")
Sample = TypeVar("Sample")

# Llama 3.1 8B, and a model small enough to show on a CPU that a script works.
LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
TOY = LLAMA | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "vocab_size": 256,
}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def parse_options(
    description: str | None,
    batches: list[int] | None,
    rounds: int,
    layers: int | None = None,
    counts: Mapping[str, list[int]] | None = None,
    defaults: Mapping[str, list[str]] | None = None,
    **choices: Sequence[str],
) -> argparse.Namespace:
    """Returns batch, dtype, rounds, toy, device and sizes, and prints what is being run on.

    Each of `choices` is another flag, which picks some of its values: all, unless it has
    `defaults`. Each of `counts` is one that takes numbers, and has that default.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if batches:
        parser.add_argument("--batch", type=_count, nargs="+", default=batches)
    if layers:
        parser.add_argument("--layers", type=_count, help="to cut the model short")
    for name, default in (counts or {}).items():
        parser.add_argument(f"--{name}", type=_count, nargs="+", default=default)
    for name, values in choices.items():
        picked = (defaults or {}).get(name, values)
        parser.add_argument(f"--{name}", type=str.lower, nargs="+", choices=values, default=picked)
    dtypes = ("bfloat16", "float16")
    parser.add_argument("--dtype", type=str.lower, choices=dtypes, default=dtypes[0])
    parser.add_argument("--rounds", type=_count, default=rounds)
    parser.add_argument("--toy", action="store_true", help="try the script at a tiny size")
    options = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if not on_gpu and not options.toy:
        sys.exit("this benchmark needs a CUDA GPU; --toy tries the script without one")
    options.device = "cuda" if on_gpu else "cpu"
    options.dtype = getattr(torch, options.dtype)
    options.sizes = dict(TOY if options.toy else LLAMA)
    if layers and (options.layers or not options.toy):
        options.sizes["num_hidden_layers"] = options.layers or layers
    print(
        f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, torch {torch.__version__}, "
        f"solgemm {solgemm.__version__}, {options.dtype}, medians of {options.rounds}"
        + (", toy size" if options.toy else "")
    )
    torch.manual_seed(0)
    return options


class Captured(NamedTuple):
    run: Step
    result: torch.Tensor


def captured(step: Callable[[], torch.Tensor], device: str) -> Captured:
    """Makes the step a CUDA graph."""
    if device == "cpu":
        return Captured(step, step())
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # libraries set themselves up in their first call
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = step()
    graph.replay()
    return Captured(graph.replay, result)


def interleaved(
    measures: Mapping[str, Callable[[], Sample]], rounds: int, warm_up: bool = True
) -> dict[str, list[Sample]]:
    """Takes turns in alternating order, so that a drifting clock favours nobody."""
    samples: dict[str, list[Sample]] = {name: [] for name in measures}
    for index in range(rounds + warm_up):
        for name in list(measures)[:: 1 if index % 2 else -1]:
            samples[name].append(measures[name]())
    return {name: values[-rounds:] for name, values in samples.items()}


def device_seconds(step: Step, device: str) -> float:
    if device == "cpu":
        started = time.perf_counter()
        step()
        return time.perf_counter() - started
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    step()  # keeps the GPU busy while the timed step is launched
    start.record()
    step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def time_steps(
    steps: Mapping[str, Captured],
    options: argparse.Namespace,
    largest_difference: float,
    seconds: Callable[[Step, str], float] = device_seconds,
) -> dict[str, list[float]]:
    """Refuses a step whose result is not the first one's: wrong must not pass for fast."""
    expected = next(iter(steps.values())).result.float()
    for name, step in steps.items():
        difference = float((step.result.float() - expected).norm() / expected.norm())
        if not difference <= largest_difference:
            raise RuntimeError(f"the result of {name} differs by {difference:.3g} of its norm")
    measures = {name: partial(seconds, s.run, options.device) for name, s in steps.items()}
    return interleaved(measures, options.rounds)


def require_same_bits(steps: Mapping[str, Captured]) -> None:
    (first, expected), *others = steps.items()
    for name, step in others:
        if not torch.equal(step.result, expected.result):
            raise RuntimeError(f"the result of {name} does not have the bits of {first}")


def comparison(times: Mapping[str, list[float]], scale: float) -> str:
    """Columns for each median, and for the paired speed-ups over the first contender."""
    peer, *others = times.values()
    columns = f"{statistics.median(peer) * scale:9.2f}"
    for ours in others:
        ratios = [theirs / mine for theirs, mine in zip(peer, ours, strict=True)]
        columns += f" {statistics.median(ours) * scale:9.2f} {statistics.median(ratios):8.3f}"
        columns += f" ({min(ratios):.3f} to {max(ratios):.3f})"
    return columns


def comparison_heading(peer: str, *others: str) -> str:
    return f"{peer:>9}" + "".join(f" {name:>9} speed-up {'(range)':16}" for name in others)


def run_each(parts: Iterable[Part], run: Callable[[Part], str]) -> None:
    """Prints a row for each part. One that fails does not stop the rest, but fails the script."""
    failed = []
    for part in parts:
        try:
            with torch.no_grad():
                print(run(part), flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(part)
    if failed:
        sys.exit(f"failed: {failed}")
