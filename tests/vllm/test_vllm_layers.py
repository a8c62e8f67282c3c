"""Which layers the plug-in takes, and that each computes what vLLM's own does."""

import re
from contextlib import contextmanager

import checkpoints
import pytest
import torch
from checkpoints import HIDDEN, LAYERS
from engines import error, generates, started, watching
from torch.multiprocessing.reductions import StorageWeakRef
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.linear import LinearBase

import solgemm
from solgemm._weights.tensor import PackedWeight, is_packed


def rows(count, columns=HIDDEN):
    return torch.randn(count, columns, generator=torch.Generator().manual_seed(1)).bfloat16()


def results(model, count=9):
    """Of each linear layer, each MLP and the head, for the first of the same nine rows."""
    found = {"head": model.compute_logits(rows(9)[:count])}
    for name, module in model.named_modules():
        if isinstance(module, LinearBase):
            result = module(rows(9, module.input_size)[:count])
            found[name] = result[0] if module.return_bias else result
        elif name.endswith(".mlp"):
            found[name] = module(rows(9)[:count])
    return found


@pytest.mark.parametrize(
    ("model_type", "options", "gates", "remark"),
    [
        ("llama", {}, LAYERS, "saves [\\d.]+kB.$"),
        ("qwen2", {}, LAYERS, "kB.$"),  # has biases
        ("gemma2", {"tie_word_embeddings": True}, LAYERS, r"Not packed: \S+ \(its weight is tied"),
        ("llama", {"mlp_bias": True}, 0, r"Not fused: \S+mlp and 1 more \(its gate has a bias\)"),
    ],
    ids=["llama", "qwen2", "gemma2-tied", "biased-gate"],
)
def test_every_layer_is_served_and_packed_has_the_dense_bits(
    tmp_path, model_type, options, gates, remark
):
    folder = checkpoints.write(tmp_path, model_type, **options)
    found, calls = {}, {}
    for mode in ("stock", "dense", "packed"):
        with started(folder, mode) as engine:
            with watching() as calls[mode]:
                found[mode] = results(engine.model)
            if mode == "stock":
                assert not engine.log
                continue
            (line,) = engine.log
            assert f"serves {4 * LAYERS} linear layers and 1 head, with {gates} fused" in line
            for name, alone in results(engine.model, 1).items():
                assert torch.equal(alone, found[mode][name][:1]), name
    assert re.search(remark, line), line

    assert not calls["stock"]
    assert len(calls["dense"]) == len(calls["packed"]) == 1 + (4 + 2) * LAYERS
    assert sum(call.gated for call in calls["dense"]) == gates
    assert all(call.constant_weights for call in calls["dense"] + calls["packed"])
    assert not any(call.packed for call in calls["dense"])
    assert sum(not call.packed for call in calls["packed"]) == len(options.keys() - {"mlp_bias"})
    for name, theirs in found["stock"].items():
        assert error(found["dense"][name], theirs) < 2**-7, name
        assert torch.equal(found["packed"][name], found["dense"][name]), name


def test_packing_frees_the_dense_weights(llama, altered):
    storages = []

    def watch(model):
        for parameter in model.parameters():
            # Drawn in bfloat16, as the checkpoint's are, 0.6% of normal weights are zero.
            parameter.data.copy_(torch.randn(parameter.shape))
            storages.append(StorageWeakRef(parameter.untyped_storage()))

    altered(watch)
    with started(llama, "packed") as engine:
        packed = [p for p in engine.model.parameters() if isinstance(p, PackedWeight)]
        saved = sum(2 * p.numel() - p.nbytes for p in packed)
        assert len(packed) == sum(storage.expired() for storage in storages) == 4 * LAYERS + 1
        assert saved > 0.22 * sum(2 * p.numel() for p in packed)
        assert f"packed {len(packed)} weights, which saves {saved / 1e3:.0f}kB" in engine.log[0]


def test_the_float32_head_is_never_rounded(llama, mode):
    weight, x = checkpoints.weights(llama)["lm_head.weight"], rows(3)
    with (
        started(llama, mode, hf_overrides={"head_dtype": "float32"}) as engine,
        watching() as calls,
    ):
        logits = engine.model.compute_logits(x)
    assert [call.packed for call in calls] == [mode == "packed"]
    assert torch.equal(logits, solgemm.linear(x, weight, out_dtype=torch.float32))
    assert not torch.equal(logits, logits.bfloat16().float())


def test_float16_is_served_dense(llama):
    with started(llama, "dense", dtype="float16") as engine, watching() as calls:
        logits = engine.model.compute_logits(rows(3).half())
    weight = checkpoints.weights(llama)["lm_head.weight"].half()
    assert len(calls) == 1
    assert torch.equal(logits, solgemm.linear(rows(3).half(), weight))


def test_a_later_hook_or_autocast_gets_the_modules_own_code(llama, mode):
    with started(llama, mode) as engine:
        mlp, seen = engine.model.model.layers[0].mlp, []
        fused = mlp(rows(2))
        with torch.autocast("cpu", torch.bfloat16):
            assert error(mlp(rows(2).float()), fused) < 2**-7
        mlp.gate_up_proj.register_forward_hook(lambda *_: seen.append("gate"))
        assert error(mlp(rows(2)), fused) < 2**-7
        assert seen == ["gate"]


@pytest.fixture
def altered(monkeypatch):
    """Changes each model as it is loaded, into one that a model's author might have written."""
    from vllm.model_executor.model_loader.base_loader import BaseModelLoader

    def alter(change):
        def load_model(*args, own=BaseModelLoader.load_model, **kwargs):
            model = own(*args, **kwargs)
            change(model)
            return model

        monkeypatch.setattr(BaseModelLoader, "load_model", load_model)

    return alter


class ScaledMlp(torch.nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.gate_up_proj, self.down_proj = mlp.gate_up_proj, mlp.down_proj

    def forward(self, x):
        gate, up = torch.nn.functional.linear(x, self.gate_up_proj.weight).chunk(2, -1)
        result = self.down_proj(torch.nn.functional.silu(gate) * up * 2)
        return result[0] if isinstance(result, tuple) else result


def test_the_log_says_what_is_left_and_why(llama, altered):
    def change(model):
        first, second = model.model.layers
        first.mlp = ScaledMlp(first.mlp)
        second.kept = [second.self_attn.o_proj.weight[:8]]
        second.spare = torch.nn.Linear(8, 8)

    altered(change)
    with started(llama, "packed") as engine:
        (line,) = engine.log
    assert "with 1 fused gate." in line
    assert "Not fused: model.layers.0.mlp (" in line
    assert "model.layers.0.mlp.gate_up_proj (ScaledMlp reads its weight)" in line
    assert "model.layers.1.self_attn.o_proj (a view of its weight is kept elsewhere)" in line
    assert "Left to vLLM: model.layers.1.spare (it is a Linear)" in line


@pytest.mark.parametrize("is_shared_expert", [False, True])
def test_qwens_mlp_is_fused_with_or_without_its_expert_gate(llama, altered, mode, is_shared_expert):
    from vllm.model_executor.layers.linear import ReplicatedLinear
    from vllm.model_executor.models.qwen3_moe import Qwen3MoeMLP  # the code of Qwen3.5's

    def change(model):
        gate = ReplicatedLinear(HIDDEN, 1, bias=False) if is_shared_expert else None
        mlp = model.model.layers[0].mlp = Qwen3MoeMLP(HIDDEN, 256, "silu", expert_gate=gate)
        for parameter in mlp.bfloat16().parameters():
            parameter.data.normal_(std=0.1)
        for layer in mlp.modules():
            if isinstance(layer, LinearBase):
                layer.quant_method.process_weights_after_loading(layer)

    altered(change)
    with started(llama, mode) as engine, watching() as calls:
        mlp = engine.model.model.layers[0].mlp
        fused = mlp(rows(9))
        assert [call.gated for call in calls] == [True, False] + [False] * is_shared_expert
        assert error(fused, Qwen3MoeMLP.forward(mlp, rows(9))) < 2**-7


def test_weights_are_packed_inside_the_pool_that_they_were_loaded_in(llama, monkeypatch):
    """vLLM 0.36 enters sleep mode's pool inside load_model, and the CPU's worker has none."""
    packed_at_exit = []

    @contextmanager
    def pool(runner):
        yield
        packed_at_exit.append(sum(map(is_packed, runner.get_model().parameters())))

    with started(llama, "stock") as engine:
        runner_class = type(engine.worker.model_runner)
        worker_class = type(engine.worker.worker)

    def load_in_runner(runner, weights_allocation_context, own=runner_class.load_model):
        with weights_allocation_context:
            own(runner)

    def load_in_worker(worker):
        with set_current_vllm_config(worker.vllm_config):
            worker.model_runner.load_model(weights_allocation_context=pool(worker.model_runner))

    monkeypatch.setattr(runner_class, "load_model", load_in_runner)
    monkeypatch.setattr(worker_class, "load_model", load_in_worker)
    with started(llama, "packed"):
        assert packed_at_exit == [4 * LAYERS + 1]


@generates
def test_a_draft_is_packed_and_has_the_caches_key(llama, monkeypatch):
    # Its sampler's operators are missing on the CPU, so the engine only loads.
    monkeypatch.setattr(
        "vllm.v1.worker.cpu_model_runner.CPUModelRunner.warming_up_model", lambda _: None
    )
    draft = {"method": "draft_model", "model": str(llama), "num_speculative_tokens": 2}
    with started(llama, "packed", speculative_config=draft) as engine:
        assert f"2 heads, with {2 * LAYERS} fused gates. It packed 18 weights" in engine.log[0]
        assert "solgemm" in engine.worker.get_draft_model().model.vllm_config.additional_config
