"""Real vLLM on a model of a real one's shape, with and without the plug-in.

The weights are random, with a trained model's share of exceptions. The modes are:
  stock      vLLM alone, with torch.compile and CUDA graphs, as all the modes have
  dense      SOLGEMM_VLLM=1
  packed     --quantization solgemm
  invariant  the same with VLLM_BATCH_INVARIANT=1
Each engine has a process, and they take turns. For the first two parts, those of Llama 8B's shape
run side by side. Otherwise the first mode meets each other one in turn, and each has the GPU, and
the KV cache that it would get alone, while the other sleeps. The parts are:
  speed      Decoding is timed over the steps in the middle of a generation.
  profile    Where a decode step goes, at every other batch size. Kernels overlap, so each is
             charged the time from the end of the one before it to its own.
  cache      The size of the KV cache.
  load       --clients each send a new request when their last one ends, of about 1000 tokens in
             and 200 out. A turn is 10 s, after each client has ended a request.
  saturated  Requests of about 1000 tokens in and 2000 out fill the KV cache, and more always wait.
             A turn is 15 s.
  files      The time and the peak memory to load the model from a checkpoint, which is written to
             the temporary folder first. It must fit the GPU dense.
A mode whose logits are wrong is refused: wrong must not pass for fast.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeVar

import torch

import clients
import engine
import shapes
import timing

MODES = ("stock", "dense", "packed", "invariant")
PARTS = ("speed", "profile", "cache", "load", "saturated", "files")
LOAD, TOY_LOAD = (1000, 200, 10), (20, 6, 1)  # mean tokens in and out, and seconds
SATURATING = clients.Load(16, 1000, 2000, 15)
# Rounding differences grow through 32 random layers; an unrelated result would differ by 1.4.
LARGEST_DIFFERENCE = 0.3

Result = TypeVar("Result")


class Engines:
    """`modes` are those that run now. If they sleep, only the one that was last asked is awake."""

    def __init__(self, processes: dict[str, ProcessPoolExecutor]) -> None:
        self._processes, self.modes = processes, list(processes)
        self._asleep: set[str] = set()
        self.logits: dict[str, list[list[float]]] = {}  # of each mode that has been checked

    def together(self, options: argparse.Namespace) -> Iterator[None]:
        """Yields once all have started."""
        self.each(partial(engine.start, settings=engine.beside_others(options)), options)
        yield

    def in_pairs(self, options: argparse.Namespace) -> Iterator[None]:
        """Yields once for each pair. A sleeping engine keeps about 2 GB, so more might not fit."""
        peer, *others = self._processes
        self.modes = []
        self._start_alone(peer, options)
        if not others:
            yield
        for other in others:
            self._start_alone(other, options)
            yield
            self._processes[self.modes.pop()].shutdown()

    def each(self, function: Callable[..., object], options: argparse.Namespace) -> None:
        for ready in [own.submit(function, mode, options) for mode, own in self._processes.items()]:
            ready.result()

    def ask(self, mode: str, function: Callable[..., Result], *args: object) -> Result:
        if mode in self._asleep:
            self._put_to_sleep()
            self._processes[mode].submit(engine.wake_up).result()
            self._asleep.remove(mode)
        return self._processes[mode].submit(function, *args).result()

    def in_turns(
        self, rounds: int, function: Callable[..., Result], *args: object
    ) -> dict[str, list[Result]]:
        measures = {mode: partial(self.ask, mode, function, *args) for mode in self.modes}
        return timing.interleaved(measures, rounds, warm_up=False)

    def _start_alone(self, mode: str, options: argparse.Namespace) -> None:
        if options.device == "cuda":
            self._put_to_sleep()
        settings: dict[str, object] = {"enable_sleep_mode": True}
        self._processes[mode].submit(engine.start, mode, options, settings).result()
        self.modes.append(mode)

    def _put_to_sleep(self) -> None:
        for mode in set(self.modes) - self._asleep:
            self._processes[mode].submit(engine.sleep).result()
            self._asleep.add(mode)


@contextmanager
def prepared(modes: Sequence[str], options: argparse.Namespace) -> Iterator[Engines]:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        engines = Engines({m: stack.enter_context(ProcessPoolExecutor(1, spawn)) for m in modes})
        engines.each(engine.prepare, options)
        yield engines


def check_logits(engines: Engines, batches: list[int]) -> None:
    found = engines.logits
    for mode in [mode for mode in engines.modes if mode not in found]:
        rows = found[mode] = [engines.ask(mode, engine.logits, batch) for batch in batches]
        expected = torch.tensor(found[engines.modes[0]])
        difference = float((torch.tensor(rows) - expected).norm() / expected.norm())
        is_invariant = all(row == rows[0] for row in rows)
        print(f"{mode}: logits differ by {difference:.3g}; same in every batch: {is_invariant}")
        if not difference <= LARGEST_DIFFERENCE or (mode == "invariant" and not is_invariant):
            raise RuntimeError(f"the logits of {mode} are wrong")
        if mode in ("dense", "packed") and {"dense", "packed"} <= found.keys():
            # Outside batch-invariant mode, each engine's compiler may tune its norms differently.
            print(f"packed has the bits of dense: {found['packed'] == found['dense']}")


def speed(engines: Engines, options: argparse.Namespace) -> None:
    turns = engines.in_turns(options.rounds, engine.step_seconds, options.batch)
    print(f"{'ms a step':12} {timing.comparison_heading(*engines.modes)}  tokens a second")
    for index, batch in enumerate([*options.batch, None]):
        times = {mode: [turn[index] for turn in own] for mode, own in turns.items()}
        tokens = batch or engine.PREFILL_TOKENS
        rates = " ".join(f"{tokens / statistics.median(own):.1f}" for own in times.values())
        name = f"{'decode' if batch else 'prefill'} {tokens}"
        print(f"{name:12} {timing.comparison(times, 1e3)}  {rates}")


def profile(engines: Engines, options: argparse.Namespace) -> None:
    for mode, batch in product(engines.modes, options.batch[::2]):
        print(f"{mode}, a step at batch {batch}:\n{engines.ask(mode, engine.kernels, batch)}")


def cache(engines: Engines, options: argparse.Namespace) -> None:
    for mode in engines.modes:
        print(f"{mode}: a KV cache of {engines.ask(mode, engine.cache_tokens)} tokens")


def load(engines: Engines, options: argparse.Namespace) -> None:
    print(f"{'µs a token':12} {timing.comparison_heading(*engines.modes)}")
    for count in options.clients:
        own_load = clients.Load(count, *(TOY_LOAD if options.toy else LOAD))
        services = engines.in_turns(options.rounds, engine.serve, own_load)
        times = {mode: [1 / s.tokens_a_second for s in each] for mode, each in services.items()}
        print(f"{count:4} clients {timing.comparison(times, 1e6)}")
        for mode, each in services.items():
            rate, first, later = map(statistics.median, zip(*each, strict=True))
            print(
                f"  {mode:>10}: {rate:.0f} tokens a second, {first * 1e3:.1f} ms to the first "
                f"token, {later * 1e3:.2f} ms for each later one"
            )


def saturated(engines: Engines, options: argparse.Namespace) -> None:
    own_load = clients.Load(2, *TOY_LOAD) if options.toy else SATURATING
    turns = engines.in_turns(options.rounds, engine.saturate, own_load)
    times = {mode: [1 / rate for rate, _ in own] for mode, own in turns.items()}
    print(f"{'µs a token':12} {timing.comparison_heading(*engines.modes)}")
    print(f"{'saturated':12} {timing.comparison(times, 1e6)}")
    for mode, own in turns.items():
        rate, in_a_step = map(statistics.median, zip(*own, strict=True))
        print(f"  {mode:>10}: {rate:.0f} tokens a second, {in_a_step:.0f} in a step")


def write_checkpoint(options: argparse.Namespace) -> None:
    import transformers

    with torch.device(options.device):
        config = transformers.AutoConfig.from_pretrained(options.folder)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=options.dtype)
    model.save_pretrained(options.folder, max_shard_size="5GB")


def files(options: argparse.Namespace) -> None:
    with prepared(options.mode, options) as engines:
        write_checkpoint(options)
        torch.cuda.empty_cache()
        for mode in engines.modes:
            seconds, peak = engines.ask(mode, engine.start_from_files, mode, options)
            print(f"{mode}: loaded in {seconds:.2f} s, with a peak of {peak:.2f} GiB")
        check_logits(engines, options.batch[:1])


def run(name: str, options: argparse.Namespace) -> None:
    steps = [part for part in (speed, profile) if part.__name__ in options.part]
    alone = [part for part in (cache, load, saturated) if part.__name__ in options.part]
    together, alone = (steps, alone) if name == "llama-8b" else ([], steps + alone)
    for parts, meetings in ((together, Engines.together), (alone, Engines.in_pairs)):
        if parts:
            with prepared(options.mode, options) as engines:
                for _ in meetings(engines, options):
                    check_logits(engines, options.batch)
                    for part in parts:
                        part(engines, options)
    if "files" in options.part:
        files(options)


def main() -> None:
    options = timing.parse_options(
        __doc__,
        [1, 16, 64, 256],
        rounds=5,
        layers=timing.LLAMA["num_hidden_layers"],
        counts={"clients": [8, 64, 256]},
        defaults={"model": ["llama-8b"]},
        model=list(shapes.MODELS),
        mode=MODES,
        part=PARTS,
    )
    for name in options.model:
        print(name)
        options.sizes = shapes.sizes(name, options.toy, options.layers)
        # One folder for all engines, since its name is part of the compile cache's key.
        with tempfile.TemporaryDirectory() as options.folder:
            Path(options.folder, "config.json").write_text(json.dumps(shapes.config(options.sizes)))
            run(name, options)


if __name__ == "__main__":
    main()
