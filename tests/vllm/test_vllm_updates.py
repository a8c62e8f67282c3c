"""New weights, by each way that RL trainers send them, and sleep."""

from collections.abc import Callable
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import checkpoints
import pytest
import torch
import vllm
from engines import generates, started, watching
from safetensors.torch import load_file
from test_vllm_layers import results
from updates import check_a_failed_reload, check_requests_fail
from vllm.model_executor.model_loader.reload import layerwise

from solgemm._weights import buffer
from solgemm._weights.tensor import PackedWeight, is_packed


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Another checkpoint's weights, a model's parameters after loading it, and its results."""
    folder = checkpoints.write(tmp_path_factory.mktemp("trained"), seed=1)
    with started(folder, "dense") as engine:
        parameters = {name: p.detach().clone() for name, p in engine.model.named_parameters()}
        return checkpoints.weights(folder), parameters, results(engine.model)


def addresses(model):
    """What a CUDA graph would hold."""
    return [getattr(p, "_buffer", p).data_ptr() for p in model.parameters()]


def packed_buffers(model):
    return [p._buffer for p in model.parameters() if isinstance(p, PackedWeight)]


def same(found, expected):
    return all(torch.equal(found[name], expected[name]) for name in expected)


def ways_to_update(engine, weights, parameters):
    worker = engine.worker
    return {
        "checkpoint": lambda: worker.reload_weights(weights_iterator=iter(weights.items())),
        "raw": lambda: worker.reload_weights(
            weights_iterator=iter(parameters.items()), is_checkpoint_format=False
        ),
        "load_weights": lambda: engine.model.load_weights(weights.items()),
    }


def test_weights_are_updated_in_place(llama, trained, mode):
    weights, parameters, expected = trained
    with started(llama, mode) as engine:
        before = addresses(engine.model)
        for way, update in ways_to_update(engine, weights, parameters).items():
            engine.model.load_weights(checkpoints.weights(llama).items())
            assert not same(results(engine.model), expected), way
            update()
            with watching() as calls:
                assert same(results(engine.model), expected), way
            assert {call.packed for call in calls} == {mode == "packed"}, way
            assert addresses(engine.model) == before, way


@pytest.mark.skipif(not hasattr(vllm.envs, "VLLM_RELOAD_MODE"), reason="has no direct reload")
def test_a_direct_reload(llama, trained, monkeypatch):
    weights, parameters, expected = trained
    monkeypatch.setenv("VLLM_RELOAD_MODE", "direct")
    with started(llama, "packed") as engine:
        before = addresses(engine.model)
        ways_to_update(engine, weights, parameters)["checkpoint"]()
        assert same(results(engine.model), expected)
        assert addresses(engine.model) == before


@pytest.mark.parametrize("options", [{}, {"load_format": "dummy"}], ids=["loaded", "dummy"])
def test_weights_with_more_exceptions_are_written_in_place(llama, options):
    weights = checkpoints.weights(llama)
    for weight in weights.values():
        weight.copy_(torch.randn(weight.shape)).view(-1)[::25] = 0
    with started(llama, "packed", **options) as engine:
        before = addresses(engine.model)
        engine.model.load_weights(weights.items())
        assert addresses(engine.model) == before
        assert torch.equal(engine.model.lm_head.weight.clone(), weights["lm_head.weight"])


def test_deep_sleep_leaves_no_garbage_in_a_packed_buffer(llama, trained, monkeypatch):
    """The CPU's worker does not sleep, so the test discards the bytes as the GPU's would."""

    def list_addresses(worker, level):  # which the GPU's worker does
        return [p.untyped_storage().data_ptr() for p in worker.get_model().parameters()]

    monkeypatch.setattr("vllm.v1.worker.cpu_worker.CPUWorker.sleep", list_addresses)
    weights, parameters, expected = trained
    with started(llama, "packed") as engine:
        awake, before = results(engine.model), addresses(engine.model)
        engine.llm.collective_rpc("sleep", kwargs={"level": 1})
        engine.llm.collective_rpc("wake_up", kwargs={"tags": None})
        assert same(results(engine.model), awake)

        for way, update in ways_to_update(engine, weights, parameters).items():
            engine.llm.collective_rpc("sleep", kwargs={"level": 2})
            *discarded, preserved = packed_buffers(engine.model)
            kept = preserved.clone()
            for each in discarded:
                each.random_()
            engine.llm.collective_rpc("wake_up", kwargs={"tags": ["weights"]})
            assert torch.equal(preserved, kept)
            assert not engine.model.model.layers[0].mlp.down_proj.weight.any()
            update()
            assert same(results(engine.model), expected), way
        assert addresses(engine.model) == before


def spoilt(weights, fault):
    """The first half of a checkpoint, and then a fault."""
    items = list(weights.items())
    middle = next(i for i, (name, _) in enumerate(items) if "layers.1.mlp.down" in name)
    yield from items[:middle]
    name, weight = items[middle]
    if fault == "a lost connection":
        raise ConnectionError(fault)
    yield (name, weight[:-1]) if fault == "a wrong shape" else (f"no.{name}", weight)


FAULTS = ["a lost connection", "a wrong shape", "an unknown name"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_update_is_not_served_until_a_good_one_mends_it(llama, trained, mode, fault):
    weights, parameters, expected = trained
    with started(llama, mode) as engine:
        before, original = addresses(engine.model), checkpoints.weights(llama)
        bad = {"weights": lambda: spoilt(weights, fault), "raw": lambda: spoilt(parameters, fault)}
        ways = ways_to_update(engine, weights, parameters)
        for failing, mending in product(ways, ways):
            engine.model.load_weights(original.items())
            assert engine.refusal() is None
            sent = [Items(bad["weights"]), Items(bad["raw"])]
            with pytest.raises(
                (ConnectionError, AssertionError, ValueError, RuntimeError, AttributeError)
            ):
                ways_to_update(engine, *sent)[failing]()
            assert "failed part-way" in engine.refusal(), failing
            assert addresses(engine.model) == before, failing
            engine.model.load_weights([("model.norm.weight", weights["model.norm.weight"])])
            assert "failed part-way" in engine.refusal(), failing
            ways[mending]()
            assert engine.refusal() is None, (failing, mending)
            assert same(results(engine.model), expected), (failing, mending)


class Items(NamedTuple):
    items: Callable


def test_a_failed_update_of_some_weights_is_mended_by_those(llama, trained):
    some = {name: weight for name, weight in trained[0].items() if "mlp" in name}
    with started(llama, "packed") as engine:
        with pytest.raises(ConnectionError):
            engine.model.load_weights(spoilt(some, "a lost connection"))
        check_requests_fail(engine)
        for item in some.items():
            engine.model.load_weights([item])
        assert engine.refusal() is None


def test_an_update_that_wrote_nothing_leaves_the_model_served(llama, tmp_path):
    with started(llama, "packed") as engine:
        expected = results(engine.model)
        with pytest.raises(RuntimeError, match="Cannot find any model weights"):
            engine.worker.reload_weights(weights_path=str(tmp_path))
        assert engine.refusal() is None
        assert same(results(engine.model), expected)


def test_running_out_of_memory_is_mended_too(llama, trained, monkeypatch):
    weights, parameters, expected = trained
    with started(llama, "packed") as engine:
        update, calls = ways_to_update(engine, weights, parameters)["checkpoint"], iter(range(3))

        def repack(*arguments, own=buffer.repack):
            if next(calls, None) is None:
                raise torch.OutOfMemoryError
            own(*arguments)

        with monkeypatch.context() as scarce:
            scarce.setattr(buffer, "repack", repack)
            with pytest.raises(torch.OutOfMemoryError):
                update()
        assert "OutOfMemoryError" in engine.refusal()
        update()
        assert engine.refusal() is None
        assert same(results(engine.model), expected)


def test_a_weight_transfer_is_served_only_once_it_has_finished(llama, trained, mode):
    weights, _, expected = trained
    with started(llama, mode) as engine:
        worker, model = engine.worker.worker, engine.model
        config = worker.vllm_config.model_config
        worker.weight_transfer_engine = SimpleNamespace(
            start_weight_update=lambda: layerwise.initialize_layerwise_reload(model),
            update_weights=lambda chunk: model.load_weights(chunk["items"]),
            finish_weight_update=lambda: layerwise.finalize_layerwise_reload(model, config),
            reset_weight_update_target=lambda: None,
            shutdown=lambda: None,
        )
        worker.start_weight_update()
        with pytest.raises(ConnectionError):
            worker.update_weights({"items": spoilt(weights, "a lost connection")})
        assert "failed part-way" in engine.refusal()
        worker.start_weight_update()
        for item in weights.items():
            worker.update_weights({"items": [item]})
            assert engine.refusal()
        worker.finish_weight_update()
        assert engine.refusal() is None
        assert same(results(model), expected)


@generates
@pytest.mark.parametrize(("workers", "engine_process"), [(1, "0"), (2, "1")])
def test_requests_fail_with_the_reason_and_the_engine_lives(
    llama, tmp_path, monkeypatch, workers, engine_process
):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", engine_process)
    with started(llama, "packed", tensor_parallel_size=workers) as engine:
        check_a_failed_reload(engine, llama, tmp_path)


def test_a_sharded_state_holds_dense_weights_and_leaves_the_model_packed(llama, tmp_path):
    with started(llama, "packed") as engine:
        engine.worker.save_sharded_state(str(tmp_path))
        assert sum(map(is_packed, engine.model.parameters())) == 4 * checkpoints.LAYERS + 1
    (file,) = tmp_path.iterdir()
    assert torch.equal(
        load_file(file)["lm_head.weight"], checkpoints.weights(llama)["lm_head.weight"]
    )
