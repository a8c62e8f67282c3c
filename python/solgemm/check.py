"""Checks solgemm's kernels on this machine's GPU, and times them against PyTorch's.

Each layer must agree with PyTorch, have the same bits in every batch, and have them packed too. The
table is Markdown, to paste into a report. The layers run in another process, so a kernel that
faults or hangs fails only its own row. After a failure, the layer is tried on the portable kernel.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

import solgemm
from solgemm._convert import selfcheck
from solgemm._convert.selfcheck import Layer
from solgemm._ops import kernels

LAYERS: dict[str, tuple[tuple[int, ...], str | None]] = {
    "Llama 8B, QKV": ((6144, 4096), None),
    "Llama 8B, attention output": ((4096, 4096), None),
    "Llama 8B, gate and up": ((28672, 4096), "silu"),
    "Llama 8B, down": ((4096, 14336), None),
    "a narrow layer": ((512, 7168), None),
    "Granite 1B, experts": ((32, 1024, 512), "silu"),
    "Qwen3-30B-A3B, experts": ((128, 2048, 768), "silu"),
}
TIMED_BATCHES = (1, 64, 1024)
ROUNDS = 9
TOY_DIVISOR = 32
_FLUSHED_BYTES = 256 << 20  # more than any L2 holds
_SECONDS_TO_START = 120


class Row(NamedTuple):
    kernel: str
    failure: str | None
    speed_ups: tuple[str, ...] = ()


def _seconds(step: Callable[[], object], flush: torch.Tensor) -> float:
    if flush.is_cpu:
        started = time.perf_counter()
        step()
        return time.perf_counter() - started
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(4):  # which also keeps the GPU busy while the step is launched
        flush.zero_()
    start.record()
    step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def _speed_ups(calls: selfcheck.Calls, batch: int, flush: torch.Tensor) -> str:
    steps = [partial(call, batch) for call in calls if call]
    rounds = [[_seconds(step, flush) for step in steps] for _ in range(ROUNDS)]
    ratios = zip(*([theirs / own for own in ours] for theirs, *ours in rounds), strict=True)
    return " / ".join(f"{statistics.median(each):.2f}" for each in ratios)


@torch.no_grad()
def examine(layer: Layer, portable: bool) -> Row:
    if portable:
        kernels.use_portable(layer.device)
    calls = selfcheck.calls_of(layer, max(*TIMED_BATCHES, *selfcheck.BATCHES))
    selfcheck.check(calls)
    flush = torch.empty(
        0 if layer.device.type == "cpu" else _FLUSHED_BYTES, dtype=torch.uint8, device=layer.device
    )
    return Row(
        kernels.kernel_of(layer.device),
        None,
        tuple(_speed_ups(calls, b, flush) for b in TIMED_BATCHES),
    )


def _answer(pipe: Connection, examine_one: Callable[..., Row]) -> None:
    pipe.send("ready")
    while True:
        try:
            pipe.send(examine_one(*pipe.recv()))
        except RuntimeError as error:
            pipe.send(str(error).splitlines()[0].removeprefix("solgemm: "))


class Examiner:
    """A process that is replaced after each failure, since a fault spoils its CUDA context."""

    def __init__(self, seconds: float, examine_one: Callable[..., Row] = examine) -> None:
        self._seconds, self._examine_one = seconds, examine_one
        self._process: Any = None

    def rows(self, layer: Layer) -> Iterator[Row]:
        row = self._row(layer, portable=False)
        yield row
        if row.failure and kernels.tuned_kernel(layer.device):
            yield self._row(layer, portable=True)

    def _row(self, layer: Layer, portable: bool) -> Row:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(
                target=_answer, args=(theirs, self._examine_one), daemon=True
            )
            self._process.start()
            theirs.close()
            self._receive(_SECONDS_TO_START)
        self._pipe.send((layer, portable))
        answer = self._receive(self._seconds)
        if portable or isinstance(answer, str):
            self.close()
        kernel = "portable" if portable else kernels.kernel_of(layer.device)
        return Row(kernel, answer) if isinstance(answer, str) else Row(*answer)

    def _receive(self, seconds: float) -> Any:  # noqa: ANN401
        try:
            return self._pipe.recv() if self._pipe.poll(seconds) else f"it hung for {seconds:g} s"
        except EOFError:
            self._process.join()
            return f"its process ended with status {self._process.exitcode}"

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None


def report(examiner: Examiner, device: torch.device, divisor: int = 1) -> bool:
    """Prints the table, and returns whether all passed."""
    batches = "".join(f" M = {batch} |" for batch in TIMED_BATCHES)
    lines = [f"| layer | kernel | check |{batches}", "|---" * (3 + len(TIMED_BATCHES)) + "|"]
    failures = 0
    for name, (shape, activation) in tqdm(LAYERS.items(), desc="Checking", leave=False):
        layer = Layer(
            tuple(size // divisor for size in shape), torch.bfloat16, device, activation, True
        )
        for kernel, failure, speed_ups in examiner.rows(layer):
            result = f"FAILED: {failure}".replace("|", "/") if failure else "passed"
            cells = name, kernel, result, *(speed_ups or [""] * len(TIMED_BATCHES))
            lines.append(f"| {' | '.join(cells)} |")
            failures += bool(failure)
    examiner.close()
    print(
        *lines,
        "",
        "The figures are speed-ups over PyTorch, dense / packed, in bfloat16 with a cold L2.",
        sep="\n",
    )
    return failures == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m solgemm.check", description=__doc__)
    parser.add_argument("--gpu", type=int, default=0, help="its number; default: %(default)s")
    parser.add_argument(
        "--timeout", type=float, default=20, help="seconds for each layer; default: %(default)s"
    )
    parser.add_argument(
        "--toy", action="store_true", help="try the program on the CPU, at a tiny size"
    )
    options = parser.parse_args()
    if not options.toy and not 0 <= options.gpu < torch.cuda.device_count():
        parser.error(
            f"--gpu is {options.gpu}, and PyTorch finds {torch.cuda.device_count()} CUDA GPUs"
        )
    device, machine = torch.device("cpu"), "the CPU, toy size"
    if not options.toy:
        device = torch.device("cuda", options.gpu)
        major, minor = torch.cuda.get_device_capability(device)
        machine = f"{selfcheck.card_of(device)}, compute capability {major}.{minor}"
    try:
        kernels.kernel_of(device)
    except RuntimeError as error:
        sys.exit(str(error))
    print(f"solgemm {solgemm.__version__}, torch {torch.__version__}, {machine}\n", flush=True)
    sys.exit(not report(Examiner(options.timeout), device, TOY_DIVISOR if options.toy else 1))


if __name__ == "__main__":
    main()
