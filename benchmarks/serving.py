"""Real vLLM on a model of Llama 3.1 8B's shape, with and without the plug-in.

The weights are random, with a trained model's share of exceptions. The modes are:
  stock      vLLM alone, with torch.compile and CUDA graphs, as all the modes have
  dense      SOLGEMM_VLLM=1
  packed     --quantization solgemm
  invariant  the same with VLLM_BATCH_INVARIANT=1
The parts are:
  speed      The engines run side by side, each in a process, and take turns; four fit an H100.
             Decoding is timed over the steps in the middle of a generation.
  profile    Where a decode step of the same engines goes, at every other batch size. Kernels
             overlap, so each is charged the time from the end of the one before it to its own.
  cache      the KV cache that the stock and the packed engine get, each with the GPU to itself
  load       --clients each send a new request when their last one ends, of about 1000 tokens in
             and 200 out. The stock and the packed engine take turns of 10 s, after each
             client has ended a request. Each has the KV cache that it would get alone, and sleeps
             while the other runs.
A mode whose logits are wrong is refused: wrong must not pass for fast.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import torch

import clients
import timing
import weights

MODES = ("stock", "dense", "packed", "invariant")
PARTS = ("speed", "profile", "cache", "load")
PREFILL_TOKENS = 2048
PROMPT_TOKENS = 128  # fewer where a batch would not fit the cache
CACHE_TOKENS = 17408
HEAD_SIZE = 128
LOAD, TOY_LOAD = (1000, 200, 10), (20, 6, 1)  # mean tokens in and out, and seconds
CHECKED_LOGITS = 128
EDGE_STEPS = 5  # at each end of a generation, while requests join and leave
TIMED_STEPS, PROFILED_STEPS = 40, 8
# Rounding differences grow through 32 random layers; an unrelated result would differ by 1.4.
LARGEST_DIFFERENCE = 0.3

Result = TypeVar("Result")
Engines = dict[str, ProcessPoolExecutor]

llm: Any = None  # in an engine's process


def start(mode: str, options: argparse.Namespace, alone: bool, sleeps: bool = False) -> None:
    global llm
    os.environ.update(
        SOLGEMM_VLLM=str(int(mode == "dense")),
        # vLLM's own batch-invariant kernels need a GPU.
        VLLM_BATCH_INVARIANT=str(int(mode == "invariant" and options.device == "cuda")),
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_NO_USAGE_STATS="1",
        VLLM_HOST_IP="127.0.0.1",
    )
    import vllm
    from vllm.model_executor.model_loader import register_model_loader
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    register_model_loader("random")(type("Loader", (DummyModelLoader,), {"load_weights": fill}))
    architecture = vllm.ModelRegistry.models["LlamaForCausalLM"].load_model_cls()
    vllm.ModelRegistry.register_model("LlamaForCausalLM", architecture)  # spares a subprocess
    settings: dict[str, object] = {"compilation_config": {"cudagraph_capture_sizes": options.batch}}
    if sleeps:  # with a server's own graphs, and room for the other engine's context
        settings = {"enable_sleep_mode": True, "gpu_memory_utilization": 0.88}
    if options.device == "cpu":
        torch.compiler.set_stance("force_eager")
        settings = {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}
    if not alone or options.device == "cpu":
        heads = options.sizes["num_hidden_layers"] * options.sizes["num_key_value_heads"]
        token_bytes = 2 * heads * HEAD_SIZE * options.dtype.itemsize
        settings |= {"kv_cache_memory_bytes": CACHE_TOKENS * token_bytes}
        settings |= {"gpu_memory_utilization": 0.05}  # which then only sets what must be free
    llm = vllm.LLM(
        options.folder,
        quantization="solgemm" if mode in ("packed", "invariant") else None,
        dtype=options.dtype,
        load_format="random",
        skip_tokenizer_init=True,
        max_model_len=PREFILL_TOKENS + 1,
        max_num_batched_tokens=4096,
        max_num_seqs=max(options.clients if sleeps else options.batch),
        enable_prefix_caching=False,
        logprobs_mode="raw_logits",
        max_logprobs=CHECKED_LOGITS,
        **settings,
    )
    if sleeps and options.device == "cuda":
        llm.sleep()


def fill(loader: object, model: torch.nn.Module, config: object) -> None:
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.dim() == 2:
            weights.add_exceptions(parameter.data.normal_(std=0.02))
        else:
            parameter.data.fill_(1)


def generate(batch: int, length: int, steps: int, **first_request: object) -> tuple[float, Any]:
    """The seconds that it takes, and the first request's output."""
    import vllm

    sampling = partial(
        vllm.SamplingParams, temperature=0, max_tokens=steps, ignore_eos=True, detokenize=False
    )
    generator = torch.Generator().manual_seed(1)
    vocabulary = llm.model_config.get_vocab_size()
    tokens = [torch.randint(vocabulary, (length,), generator=generator) for _ in range(batch)]
    prompts = [{"prompt_token_ids": row.tolist()} for row in tokens]
    requests = [sampling(**first_request), *(sampling() for _ in range(batch - 1))]
    started = time.perf_counter()
    results = llm.generate(prompts, requests, use_tqdm=False)
    return time.perf_counter() - started, results[0].outputs[0]


def decode(batch: int, steps: int, after_step: Callable[[], object]) -> None:
    engine = llm.llm_engine
    block, own_step = engine.vllm_config.cache_config.block_size, engine.step
    longest = (CACHE_TOKENS - block) // batch // block * block - TIMED_STEPS - 2 * EDGE_STEPS
    if longest < 1:
        raise ValueError(f"a batch of {batch} does not fit a cache of {CACHE_TOKENS} tokens")

    def step() -> object:
        outputs = own_step()
        after_step()
        return outputs

    with mock.patch.object(engine, "step", step):
        generate(batch, min(PROMPT_TOKENS, longest), steps + 2 * EDGE_STEPS)


def decode_seconds(batch: int) -> float:
    ends: list[float] = []
    decode(batch, TIMED_STEPS, lambda: ends.append(time.perf_counter()))
    return (ends[-EDGE_STEPS] - ends[-EDGE_STEPS - TIMED_STEPS]) / TIMED_STEPS


def prefill_seconds() -> float:
    return generate(1, PREFILL_TOKENS, 1)[0]


def logits(batch: int) -> list[float]:
    """Of the first request's first decode step, after a token that all modes are made to choose."""
    tokens = list(range(CHECKED_LOGITS))
    step = generate(batch, 8, 2, logprob_token_ids=tokens, allowed_token_ids=[1])[1].logprobs[-1]
    return [step[token].logprob for token in tokens]


def kernels(batch: int) -> str:
    activity = torch.profiler.ProfilerActivity
    wanted = activity.CUDA if torch.cuda.is_available() else activity.CPU
    window = torch.profiler.schedule(wait=EDGE_STEPS, warmup=2, active=PROFILED_STEPS, repeat=1)
    with torch.profiler.profile(activities=[wanted], schedule=window) as trace:
        decode(batch, PROFILED_STEPS + 2, trace.step)
    ends = sorted(
        (event.time_range.end, re.sub(r"^void |\w+::|<.*", "", event.name)[:40])
        for event in trace.events()
        if event.device_type.name == wanted.name and not event.is_user_annotation
    )
    shares = defaultdict(list)
    for (start, before), (end, name) in pairwise(ends):
        shares[f"{name}, after {before}"].append(end - start)
    return "\n".join(
        f"{statistics.mean(times):8.1f} µs x {len(times) / PROFILED_STEPS:5.1f}  {name}"
        for name, times in sorted(shares.items(), key=lambda share: -sum(share[1]))[:14]
    )


def cache_tokens() -> int:
    cache = llm.llm_engine.vllm_config.cache_config
    return int(cache.num_gpu_blocks * cache.block_size)


def serve(load: clients.Load) -> clients.Service:
    sleeps = llm.model_config.enable_sleep_mode
    if sleeps:
        llm.wake_up()
    service = clients.serve(llm.llm_engine, load)
    if sleeps:
        llm.sleep()
    return service


@contextmanager
def running(
    modes: Sequence[str], options: argparse.Namespace, alone: bool, sleeps: bool = False
) -> Iterator[Engines]:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        engines = {mode: stack.enter_context(ProcessPoolExecutor(1, spawn)) for mode in modes}
        starts = (engines[mode].submit(start, mode, options, alone, sleeps) for mode in modes)
        for ready in starts if alone else list(starts):
            ready.result()
        yield engines


def ask(engine: ProcessPoolExecutor, function: Callable[..., Result], *args: object) -> Result:
    return engine.submit(function, *args).result()


def check_logits(engines: Engines, batches: list[int]) -> None:
    found = {mode: [ask(engine, logits, b) for b in batches] for mode, engine in engines.items()}
    expected = torch.tensor(next(iter(found.values())))
    for mode, rows in found.items():
        difference = float((torch.tensor(rows) - expected).norm() / expected.norm())
        is_invariant = all(row == rows[0] for row in rows)
        print(f"{mode}: logits differ by {difference:.3g}; same in every batch: {is_invariant}")
        if not difference <= LARGEST_DIFFERENCE or (mode == "invariant" and not is_invariant):
            raise RuntimeError(f"the logits of {mode} are wrong")
    if {"dense", "packed"} <= found.keys():
        # Outside batch-invariant mode, each engine's compiler may tune its norms differently.
        print(f"packed has the bits of dense: {found['packed'] == found['dense']}")


def speed(engines: Engines, options: argparse.Namespace, batch: int | None) -> str:
    step = partial(decode_seconds, batch) if batch else prefill_seconds
    measures = {mode: partial(ask, engine, step) for mode, engine in engines.items()}
    times = timing.interleaved(measures, options.rounds)
    rates = (f"{(batch or PREFILL_TOKENS) / statistics.median(t):.1f}" for t in times.values())
    name = f"decode {batch}" if batch else f"prefill {PREFILL_TOKENS}"
    return f"{name:12} {timing.comparison(times, 1e3)}  {' '.join(rates)}"


def cache(options: argparse.Namespace, mode: str) -> str:
    with running([mode], options, alone=True) as engines:
        return f"{mode}: a KV cache of {ask(engines[mode], cache_tokens)} tokens"


def under_load(engines: Engines, options: argparse.Namespace, count: int) -> str:
    load = clients.Load(count, *(TOY_LOAD if options.toy else LOAD))
    measures = {mode: partial(ask, engine, serve, load) for mode, engine in engines.items()}
    services = timing.interleaved(measures, options.rounds, warm_up=False)
    times = {mode: [1 / s.tokens_a_second for s in each] for mode, each in services.items()}
    lines = [f"{count:4} clients {timing.comparison(times, 1e6)}"]
    for mode, each in services.items():
        rate, first, later = map(statistics.median, zip(*each, strict=True))
        lines.append(
            f"  {mode:>10}: {rate:.0f} tokens a second, {first * 1e3:.1f} ms to the first token, "
            f"{later * 1e3:.2f} ms for each later one"
        )
    return "\n".join(lines)


def run(options: argparse.Namespace) -> None:
    if {"speed", "profile"} & set(options.part):
        with running(options.mode, options, alone=False) as engines:
            check_logits(engines, options.batch)
            if "speed" in options.part:
                print(f"{'ms a step':12} {timing.comparison_heading(*engines)}  tokens a second")
                timing.run_each([*options.batch, None], partial(speed, engines, options))
            if "profile" in options.part:
                for batch, (mode, engine) in product(options.batch[::2], engines.items()):
                    print(f"{mode}, a step at batch {batch}:\n{ask(engine, kernels, batch)}")
    modes = [mode for mode in options.mode if mode in ("stock", "packed")]
    if "cache" in options.part:
        timing.run_each(modes, partial(cache, options))
    if "load" in options.part and modes:
        with running(modes, options, alone=True, sleeps=True) as engines:
            print(f"{'µs a token':12} {timing.comparison_heading(*engines)}")
            timing.run_each(options.clients, partial(under_load, engines, options))


def main() -> None:
    counts = {"clients": [8, 64, 256]}
    options = timing.parse_options(
        __doc__, [1, 16, 64, 256], rounds=5, layers=32, counts=counts, mode=MODES, part=PARTS
    )
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "head_dim": HEAD_SIZE}
    config |= options.sizes | {"max_position_embeddings": 8192}
    # One folder for all engines, since its name is part of the compile cache's key.
    with tempfile.TemporaryDirectory() as options.folder:
        (Path(options.folder) / "config.json").write_text(json.dumps(config))
        run(options)


if __name__ == "__main__":
    main()
