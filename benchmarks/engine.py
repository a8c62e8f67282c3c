"""One vLLM engine of serving.py. All of this runs in that engine's own process."""

import argparse
import os
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any
from unittest import mock

import torch

import clients
import weights

PREFILL_TOKENS = 2048
PROMPT_TOKENS = 128  # fewer where a batch would not fit the cache
CACHE_TOKENS = 17408  # of an engine that shares the GPU
LONGEST_REQUEST = 4608
CHECKED_LOGITS = 128
EDGE_STEPS = 5  # at each end of a generation, while requests join and leave
TIMED_STEPS, PROFILED_STEPS = 40, 8

llm: Any = None


def prepare(mode: str, options: argparse.Namespace) -> None:
    """All that needs no GPU memory, so that several engines can do it at once."""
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

    members = {"load_weights": lambda _, model, __: _fill(model)}
    register_model_loader("random")(type("Loader", (DummyModelLoader,), members))
    (name,) = options.sizes["architectures"]
    architecture = vllm.ModelRegistry.models[name].load_model_cls()
    vllm.ModelRegistry.register_model(name, architecture)  # spares a subprocess


def start(mode: str, options: argparse.Namespace, settings: dict[str, object]) -> None:
    global llm
    import vllm

    if options.device == "cpu":
        torch.compiler.set_stance("force_eager")
        settings = settings | beside_others(options) | {"enable_sleep_mode": False}
        settings |= {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}
    usual = {
        "quantization": "solgemm" if mode in ("packed", "invariant") else None,
        "dtype": options.dtype,
        "load_format": "random",
        "skip_tokenizer_init": True,
        "language_model_only": True,
        "gdn_prefill_backend": "triton",  # the default needs a CUDA toolkit
        "max_model_len": LONGEST_REQUEST,
        "max_num_batched_tokens": 4096,
        "max_num_seqs": max(*options.clients, *options.batch),
        "enable_prefix_caching": False,
        "logprobs_mode": "raw_logits",
        "max_logprobs": CHECKED_LOGITS,
    }
    llm = vllm.LLM(options.folder, **usual | settings)


def beside_others(options: argparse.Namespace) -> dict[str, object]:
    sizes = options.sizes
    token_bytes = 2 * sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * sizes["head_dim"]
    return {
        "kv_cache_memory_bytes": CACHE_TOKENS * token_bytes * options.dtype.itemsize,
        "gpu_memory_utilization": 0.05,  # which then only sets what must be free
        "max_num_seqs": max(options.batch),
        "compilation_config": {"cudagraph_capture_sizes": options.batch},
    }


def start_from_files(mode: str, options: argparse.Namespace) -> tuple[float, float]:
    """Returns the seconds that loading takes, and its peak of GPU memory in GiB."""
    from vllm.v1.worker.gpu_worker import Worker

    own_load_model, found = Worker.load_model, []

    def load_model(*args: object, **kwargs: object) -> None:
        started = time.perf_counter()
        own_load_model(*args, **kwargs)
        found.append((time.perf_counter() - started, torch.cuda.max_memory_reserved() / 2**30))

    with mock.patch.object(Worker, "load_model", load_model):
        start(
            mode, options, beside_others(options) | {"load_format": "auto", "enforce_eager": True}
        )
    return found[0]


@torch.no_grad()
def _fill(model: torch.nn.Module) -> None:
    """Another thread draws the values, since sleep mode's pool takes all that this one allocates.

    vLLM 0.26 counts twice what is freed there, which would enlarge stock's KV cache.
    """
    has_experts = any(parameter.dim() == 3 for parameter in model.parameters())
    stream: Any = torch.cuda.current_stream() if torch.cuda.is_available() else None
    torch.manual_seed(0)
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_stream, initargs=(stream,)) as thread:
        for name, parameter in model.named_parameters():
            # Large embeddings keep the tokens, and so their routes, apart.
            deviation = 4 if has_experts and "embed" in name else 0.02
            parameter.data.copy_(thread.submit(_drawn_like, parameter, deviation).result())


def _drawn_like(parameter: torch.Tensor, deviation: float) -> torch.Tensor:
    values = torch.ones(parameter.shape, dtype=parameter.dtype, device=parameter.device)
    if values.dim() > 1:
        weights.add_exceptions(values.normal_(std=deviation).flatten(0, -2))
    return values


def sleep() -> None:
    """The weights are dropped, since drawing them again is faster than a copy to the host."""
    llm.sleep(level=2)


def wake_up() -> None:
    llm.wake_up(["weights"])
    llm.apply_model(_fill)
    torch.cuda.empty_cache()
    llm.wake_up(["kv_cache"])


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


def decode(batch: int, after_step: Callable[[], object]) -> None:
    engine = llm.llm_engine
    block, own_step = engine.vllm_config.cache_config.block_size, engine.step
    longest = (cache_tokens() - block) // batch // block * block - TIMED_STEPS - 2 * EDGE_STEPS
    if longest < 1:
        raise ValueError(f"a batch of {batch} does not fit a cache of {cache_tokens()} tokens")

    def step() -> object:
        outputs = own_step()
        after_step()
        return outputs

    with mock.patch.object(engine, "step", step):
        generate(batch, min(PROMPT_TOKENS, longest), TIMED_STEPS + 2 * EDGE_STEPS)


def decode_seconds(batch: int) -> float:
    ends: list[float] = []
    decode(batch, lambda: ends.append(time.perf_counter()))
    if len(ends) >= 2 * TIMED_STEPS:
        raise ValueError(f"a batch of {batch} did not run together")
    first = (len(ends) - TIMED_STEPS) // 2
    return (ends[first + TIMED_STEPS] - ends[first]) / TIMED_STEPS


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
    wait = TIMED_STEPS // 2  # until all the prompts of a large batch are in
    window = torch.profiler.schedule(wait=wait, warmup=2, active=PROFILED_STEPS, repeat=1)
    with torch.profiler.profile(activities=[wanted], schedule=window) as trace:
        decode(batch, trace.step)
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
    return int(llm.llm_engine.vllm_config.cache_config.kv_cache_size_tokens)


def step_seconds(batches: list[int]) -> list[float]:
    """Of decoding at each batch size, and then of a prefill."""
    prefill_seconds()  # a GPU that has idled has other clocks
    return [*map(decode_seconds, batches), prefill_seconds()]


def serve(load: clients.Load) -> clients.Service:
    return clients.serve(llm.llm_engine, load)


def saturate(load: clients.Load) -> tuple[float, float]:
    """A cache that would hold more requests than a step takes is not filled."""
    most = llm.llm_engine.vllm_config.scheduler_config.max_num_seqs * load.output_tokens
    return clients.saturate(llm.llm_engine, load, min(cache_tokens(), most))
