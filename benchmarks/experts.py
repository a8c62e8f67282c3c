"""A mixture-of-experts layer, against vLLM's Triton kernel and PyTorch's grouped product.

A time is that of one layer in a CUDA graph of several, each with its own routing, so launch gaps
count and L2 does not help. The peer is the faster of the two; without vLLM it is PyTorch's.
Skewed routing gives the n-th most popular expert a weight of 1/n. --shards gives one GPU's share
of a layer under tensor parallel.
"""

import argparse
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import solgemm
from timing import Captured, captured, parse_options, require_same_bits, run_each, time_steps
from weights import add_exceptions

Layer = Callable[[Tensor, Tensor, Tensor], Tensor]  # of x, ids and weights


class Model(NamedTuple):
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    activation: str = "silu"


MODELS = {
    "qwen3-30b": Model(128, 8, 2048, 768),
    "qwen3.5-35b": Model(256, 8, 2048, 512),
    "qwen3-next": Model(512, 10, 2048, 512),
    "mixtral": Model(8, 2, 4096, 14336),
    "qwen3-235b": Model(128, 8, 4096, 1536),
    "glm-4.5-air": Model(128, 8, 4096, 1408),
    "gemma-4": Model(128, 8, 2816, 704, "gelu_tanh"),
    "nemotron-3": Model(128, 6, 2688, 1856, "relu2"),
}
TOKENS = [1, 4, 16, 64, 256, 1024, 4096, 16384]
ZIPF_EXPONENTS = {"uniform": 0, "skewed": 1}
VLLM_ACTIVATIONS = {"silu": "silu", "gelu_tanh": "gelu_tanh", "relu2": "relu2_no_mul"}


def activated(name: str, rows: Tensor) -> Tensor:
    if name == "relu2":
        return rows.relu().square()
    gate, up = rows.chunk(2, -1)
    return (F.silu(gate) if name == "silu" else F.gelu(gate, approximate="tanh")) * up


def grouped_mm(gate_up: Tensor, down: Tensor, activation: str) -> Layer:
    numbers = torch.arange(len(down), device=down.device, dtype=torch.int32)

    def layer(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        sorted_ids, slots = ids.flatten().sort()
        ends = torch.searchsorted(sorted_ids, numbers, right=True, out_int32=True)
        inner = F.grouped_mm(x[slots // ids.shape[1]], gate_up.mT, offs=ends)
        rows = F.grouped_mm(activated(activation, inner), down.mT, offs=ends)
        by_token = torch.empty_like(rows).index_copy_(0, slots, rows).view(*ids.shape, -1)
        return (weights[:, None].to(x.dtype) @ by_token)[:, 0]

    return layer


def vllm_experts(gate_up: Tensor, down: Tensor, activation: str) -> Layer:
    kernels = import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    own = kernels.MoEActivation(VLLM_ACTIVATIONS[activation])
    return lambda x, ids, weights: kernels.fused_experts(x, gate_up, down, weights, ids, own)


def our_experts(gate_up: Tensor, down: Tensor, activation: str) -> Layer:
    return lambda x, ids, weights: solgemm.experts(x, gate_up, down, ids, weights, activation)


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.ours = ["dense", "packed"] if options.dtype is torch.bfloat16 else ["dense"]
        # In float16 the grouped product waits for the host, so a graph cannot hold it.
        self.peers = {"grouped_mm": grouped_mm} if len(self.ours) > 1 or options.toy else {}
        if options.device == "cuda" and find_spec("vllm"):
            self.peers["vLLM"] = vllm_experts
        if not self.peers:
            raise SystemExit("in float16 the only peer is vLLM: install it")
        self.speed_ups: dict[tuple[int, str], list[float]] = defaultdict(list)
        self.layers = lru_cache(maxsize=1)(self._layers)

    def model(self, name: str, shards: int) -> Model:
        model = MODELS[name]
        if self.options.toy:
            return model._replace(experts=12, hidden=32, intermediate=16)
        return model._replace(intermediate=model.intermediate // shards)

    def _layers(self, model: Model) -> dict[str, Layer]:
        experts, _, hidden, intermediate, activation = model
        rows = intermediate if activation == "relu2" else 2 * intermediate
        stacks = self._stack(experts, rows, hidden), self._stack(experts, hidden, intermediate)
        layers = {peer: make(*stacks, activation) for peer, make in self.peers.items()}
        layers["dense"] = our_experts(*stacks, activation)
        if "packed" in self.ours:
            layers["packed"] = our_experts(
                solgemm.pack(stacks[0]), solgemm.pack(stacks[1]), activation
            )
        return layers

    def _stack(self, *shape: int) -> Tensor:
        stack = torch.empty(shape, device=self.options.device, dtype=self.options.dtype)
        add_exceptions(stack.normal_(std=shape[-1] ** -0.5).flatten(0, 1))
        return stack

    def inputs(self, model: Model, tokens: int, routing: str) -> tuple[Tensor, Tensor, Tensor]:
        device = self.options.device
        ranks = torch.randperm(model.experts, device=device) + 1.0
        ids = (ranks ** -ZIPF_EXPONENTS[routing]).expand(tokens, -1).multinomial(model.top_k)
        x = torch.randn(tokens, model.hidden, device=device, dtype=self.options.dtype)
        return x, ids.int(), torch.rand(ids.shape, device=device).softmax(-1)

    def row(self, case: tuple[str, int, int, str]) -> str:
        name, shards, tokens, routing = case
        model = self.model(name, shards)
        count = 12 if tokens <= 64 else 3
        inputs = [self.inputs(model, tokens, routing) for _ in range(count)]

        def step(layer: Layer) -> Tensor:
            return [layer(*each) for each in inputs][-1]

        steps: dict[str, Captured] = {
            contender: captured(partial(step, layer), self.options.device)
            for contender, layer in self.layers(model).items()
        }
        require_same_bits({form: steps[form] for form in self.ours})
        samples = time_steps(steps, self.options, largest_difference=0.02)
        times = {each: statistics.median(own) * 1e6 / count for each, own in samples.items()}
        columns = "".join(f"{time:11.1f}" for time in times.values())
        for form in self.ours:
            speed_up = min(times[peer] for peer in self.peers) / times[form]
            self.speed_ups[tokens, form].append(speed_up)
            columns += f"{speed_up:8.2f}"
        return f"{name:12}{shards:7}{tokens:7} {routing:8}{columns}"

    def summary(self, tokens: int) -> str:
        found = [self.speed_ups[tokens, form] for form in self.ours]
        return f"{tokens:6}" + "".join(
            f"{statistics.geometric_mean(each):8.3f} (worst {min(each):.2f})" for each in found
        )


def main() -> None:
    options = parse_options(
        __doc__, TOKENS, 5, counts={"shards": [1]}, model=list(MODELS), routing=list(ZIPF_EXPONENTS)
    )
    comparison = Comparison(options)
    contenders = "".join(f"{name:>11}" for name in (*comparison.peers, *comparison.ours))
    print(f"{'µs a layer':12}{'shards':>7}{'tokens':>7} {'routing':8}{contenders}  speed-ups")
    cases = itertools.product(options.model, options.shards, options.batch, options.routing)
    run_each(cases, comparison.row)
    print(f"geometric means of the speed-ups: {', '.join(comparison.ours)}")
    run_each(options.batch, comparison.summary)


if __name__ == "__main__":
    main()
