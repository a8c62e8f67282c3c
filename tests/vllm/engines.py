"""Starts real engines, and watches what reaches the library."""

import json
import logging
import os
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import torch._dynamo  # before TORCH_COMPILE_DISABLE is set for workers
import vllm
from vllm.distributed import cleanup_dist_env_and_memory

from solgemm._ops import launch

generates = pytest.mark.skipif(
    vllm.__version__ != "0.26.0", reason="only 0.26.0 generates without its compiled CPU operators"
)
OPTIONS = {
    "dtype": "bfloat16",
    "enforce_eager": True,
    "max_model_len": 128,
    "max_num_batched_tokens": 128,
    "max_num_seqs": 8,
    "kv_cache_memory_bytes": 64 << 20,
    "gpu_memory_utilization": 0.05,
    "enable_prefix_caching": False,
    "skip_tokenizer_init": True,
    "logprobs_mode": "raw_logits",
    "compilation_config": {"custom_ops": ["none"]},
}


class Engine(NamedTuple):
    llm: vllm.LLM
    log: list[str]  # the plug-in's lines, if the worker is in this process

    @property
    def worker(self):
        return self.llm.collective_rpc(lambda worker: worker)[0]

    @property
    def model(self):
        return self.worker.get_model()

    def refusal(self):
        return self.llm.collective_rpc("solgemm_refusal")[0]

    @contextmanager
    def watching_workers(self):
        """Yields a list, which at the end has each worker's calls."""
        calls_by_worker = []
        self.llm.collective_rpc(_watch)
        yield calls_by_worker
        for calls in self.llm.collective_rpc(_stop_watching):
            calls_by_worker.append([Call(*call) for call in calls])

    def logits(self, prompts, tokens=3, **options):
        """For each prompt and step, the ten largest by their token."""
        sampling = vllm.SamplingParams(
            temperature=0, max_tokens=tokens, ignore_eos=True, logprobs=10, detokenize=False
        )
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        return [
            [{token: v.logprob for token, v in step.items()} for step in result.outputs[0].logprobs]
            for result in self.llm.generate(inputs, sampling, use_tqdm=False, **options)
        ]


def error(ours, theirs):
    return float((ours.float() - theirs.float()).norm() / theirs.float().norm())


def distance(first, second):
    """Between the largest logits of the first step, by rank."""
    first, second = (torch.tensor(sorted(logits[0][0].values())) for logits in (first, second))
    return float((first - second).norm() / second.norm())


@contextmanager
def started(model, mode, **options):
    """The mode is "stock", "dense" or "packed", and is asked for as a user would."""
    _import_architecture(model)
    log = []

    def note(record):  # a filter, since vLLM's first engine may drop all handlers
        log.append(record.getMessage())
        return True

    logging.getLogger("vllm.solgemm").addFilter(note)
    options = OPTIONS | ({"quantization": "solgemm"} if mode == "packed" else {}) | options
    llm = None
    try:
        with pytest.MonkeyPatch.context() as patch:
            if mode == "dense":
                patch.setenv("SOLGEMM_VLLM", "1")
            if mode == "packed" and os.environ.get("TEST_ON_GPU"):  # or tiny layers stay dense
                patch.setenv("SOLGEMM_VLLM", "force")
            is_eager = options["enforce_eager"]
            if is_eager:  # or the warm-up would still compile a sampler that no test uses
                patch.setenv("TORCH_COMPILE_DISABLE", "1")
            with torch.compiler.set_stance("force_eager" if is_eager else "default"):
                llm = vllm.LLM(str(model), **options)
        with torch.no_grad():
            yield Engine(llm, log)
    finally:
        logging.getLogger("vllm.solgemm").removeFilter(note)
        if llm:
            llm.llm_engine.engine_core.shutdown()
        cleanup_dist_env_and_memory()
        torch.compiler.reset()
        torch.set_default_dtype(torch.float32)  # vLLM leaves its own when loading fails


def _import_architecture(model):
    """Or vLLM spends many seconds importing itself in another process, to inspect the class."""
    (architecture,) = json.loads((Path(model) / "config.json").read_text())["architectures"]
    known = vllm.ModelRegistry.models
    for name in (architecture, "TransformersForCausalLM"):
        if hasattr(known[name], "module_name"):
            vllm.ModelRegistry.register_model(name, known[name].load_model_cls())


class Call(NamedTuple):
    rows: int
    packed: bool
    gated: bool
    constant_weights: bool


def _watch(_worker=None):
    """Starts to record calls at the native operator, below all of the package's Python."""
    calls, gemm = [], launch._gemm

    def recorded(x, weight, out, third, options, *rest):
        packed, gated = weight.dtype is torch.uint8, options >= launch._GATED
        calls.append(Call(len(x), packed, gated, bool(options & launch.CONSTANT_WEIGHTS)))
        return gemm(x, weight, out, third, options, *rest)

    recorded.calls, recorded.gemm = calls, gemm
    launch._gemm = recorded
    return calls


def _stop_watching(_worker=None):
    calls, launch._gemm = launch._gemm.calls, launch._gemm.gemm
    return calls


@contextmanager
def watching():
    try:
        yield _watch()
    finally:
        _stop_watching()
