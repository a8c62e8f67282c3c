"""Weights are packed as they arrive."""

import random
from types import SimpleNamespace

import checkpoints
import pytest
import torch
from checkpoints import EXPERTS, HIDDEN
from engines import started
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM

import solgemm
from solgemm._weights.tensor import PackedWeight, is_packed
from solgemm.integrations.vllm import _memory

DEEP = 8


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    return checkpoints.write(folder, "qwen3_moe", num_hidden_layers=DEEP, **EXPERTS)


def values(model):
    return {name: weight.to(torch.float32) for name, weight in model.named_parameters()}


@pytest.fixture(scope="module")
def expected(deep):
    with started(deep, "dense") as engine:
        return values(engine.model)


def assert_loaded(model, expected):
    for name, weight in values(model).items():
        assert torch.equal(weight, expected[name]), name


def held_bytes(model):
    tensors = (p._buffer if isinstance(p, PackedWeight) else p for p in model.parameters())
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors)


def test_at_most_one_layer_is_dense(deep, expected, monkeypatch):
    held, own_weights = [], DefaultModelLoader.get_all_weights

    def noting_memory(loader, config, model):
        for piece in own_weights(loader, config, model):
            held.append(held_bytes(model))
            yield piece

    monkeypatch.setattr(DefaultModelLoader, "get_all_weights", noting_memory)
    with started(deep, "packed") as engine:
        layer_bytes = 2 * EXPERTS["num_experts"] * 3 * HIDDEN * EXPERTS["moe_intermediate_size"]
        assert held[0] < layer_bytes  # the embedding and the head
        assert max(held) < held_bytes(engine.model) + layer_bytes / 2
        assert_loaded(engine.model, expected)


def test_a_checkpoint_may_come_in_any_order(deep, expected, monkeypatch):
    own_weights = DefaultModelLoader.get_all_weights

    def shuffled(*args):
        pieces = list(own_weights(*args))
        random.Random(0).shuffle(pieces)
        yield from pieces

    monkeypatch.setattr(DefaultModelLoader, "get_all_weights", shuffled)
    with started(deep, "packed") as engine:
        assert_loaded(engine.model, expected)
        packed = [weight for weight in engine.model.parameters() if is_packed(weight)]
        assert len(packed) == 4 * DEEP + 1
        assert not any(weight._memory.spilled_bytes for weight in packed)


def test_a_model_may_touch_its_weights_without_their_loaders(deep, expected, monkeypatch):
    own_init, own_load = Qwen3MoeForCausalLM.__init__, Qwen3MoeForCausalLM.load_weights
    views = {}

    def projection(model, index):
        return model.model.layers[index].self_attn.o_proj.weight

    def init(model, *, vllm_config, prefix=""):
        own_init(model, vllm_config=vllm_config, prefix=prefix)
        views[0] = projection(model, 0).data[1]
        projection(model, 1).data.fill_(3)

    def load_weights(model, pieces):
        loaded = own_load(model, (p for p in pieces if "layers.1.self_attn.o_proj" not in p[0]))
        projection(model, 2).data[:4] = 5
        views[3] = projection(model, 3).data[1]
        return loaded

    monkeypatch.setattr(Qwen3MoeForCausalLM, "__init__", init)
    monkeypatch.setattr(Qwen3MoeForCausalLM, "load_weights", load_weights)
    with started(deep, "packed") as engine:
        for index, view in views.items():
            assert torch.equal(
                view.float(), expected[f"model.layers.{index}.self_attn.o_proj.weight"][1]
            )
            assert not is_packed(projection(engine.model, index))
        assert (solgemm.unpack(projection(engine.model, 1)) == 3).all()
        assert (solgemm.unpack(projection(engine.model, 2))[:4] == 5).all()
    assert "and 1 more (a view of its weight is kept elsewhere)" in engine.log[0]


def test_dummy_weights_are_packed_too(deep):
    with started(deep, "packed", load_format="dummy") as engine:
        stack = engine.model.model.layers[0].mlp.experts.routed_experts.w2_weight
        assert solgemm.unpack(stack).any()


def test_a_model_that_does_not_fit_is_told_what_it_needs(deep, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("solgemm._weights.arriving.Arrivals.make_room_for", fail)
    monkeypatch.setattr(
        "solgemm.integrations.vllm._loading.format_gib", lambda size: f"{size / 2**20:.1f}"
    )
    needs = r"take about 4.2 GiB, and loading them needs up to 1.1 GiB more"  # here, MiB
    with pytest.raises(torch.OutOfMemoryError, match=needs), started(deep, "packed"):
        pass


def gpu_worker(monkeypatch, **results):
    """Its loading reserves 700 bytes more than were, and leaves these results in its runner."""

    class Worker:
        device, model_runner = "cuda", SimpleNamespace()

        def load_model(self):
            vars(self.model_runner).update(results)
            monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 800)

    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 100)
    _memory.count_after_loading(worker := Worker())
    return worker


def test_the_model_is_charged_what_loading_leaves_reserved(monkeypatch):
    worker = gpu_worker(monkeypatch, model_memory_usage=500)
    worker.load_model()
    assert worker.model_runner.model_memory_usage == 700


def test_a_release_that_counts_the_model_elsewhere_stops(monkeypatch):
    with pytest.raises(RuntimeError, match=r"lacks a hook .*model_memory_usage"):
        gpu_worker(monkeypatch, weights_memory=500).load_model()
