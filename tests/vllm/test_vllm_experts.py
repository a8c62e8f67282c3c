"""Mixture-of-experts models in vLLM."""

import re
from functools import partial

import checkpoints
import pytest
import torch
import transformers
import vllm
from checkpoints import EXPERTS, HIDDEN, LAYERS
from engines import distance, error, generates, started
from huggingface_hub import snapshot_download
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.router.fused_topk_router import FusedTopKRouter
from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear

from solgemm._convert import packing
from solgemm._ops.functions import is_one_tall_matrix
from solgemm._weights.tensor import is_packed
from solgemm.integrations.vllm import _loading, _methods, _overlap, _routers

PROMPTS = [[5, 6, 7, 8], [9, 10], [11, 12, 13]]
LOCAL = {"num_local_experts": 6, "num_experts_per_tok": 2}
GROUPED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
GROUPED |= {"n_shared_experts": 1, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0}
FAMILIES = {
    "ernie4_5_moe": {"moe_num_experts": 6, "moe_k": 2, "moe_intermediate_size": 128},
    "glm4_moe": GROUPED | {"routed_scaling_factor": 2.5},
    "granitemoe": LOCAL,
    "granitemoeshared": LOCAL | {"shared_intermediate_size": 128},
    "mixtral": LOCAL,
    "olmoe": {"num_experts": 6, "num_experts_per_tok": 2, "num_key_value_heads": 4},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 128},
    "qwen3_moe": EXPERTS,
}


def layers_of(model):
    return [module for module in model.modules() if isinstance(module, RoutedExperts)]


def has_packed_experts(worker):
    return all(
        is_packed(p)
        for layer in layers_of(worker.get_model())
        for p in (layer.w13_weight, layer.w2_weight)
    )


@generates
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_keeps_its_logits(tmp_path, family):
    folder, logits = checkpoints.write(tmp_path, family, **FAMILIES[family]), {}
    for mode in ("stock", "dense", "packed"):
        with started(folder, mode) as engine:
            logits[mode] = engine.logits(PROMPTS, tokens=2)
            assert has_packed_experts(engine.worker) == (mode == "packed")
    assert re.search(r"\d layers? of experts", engine.log[0])
    assert "routed_experts" not in engine.log[0]
    assert logits["packed"] == logits["dense"]
    assert distance(logits["dense"], logits["stock"]) < 0.02


def inputs(tokens=9):
    draw = partial(torch.rand, generator=torch.Generator().manual_seed(1))
    weights, ids = draw(tokens, EXPERTS["num_experts"]).topk(2)
    return (draw(tokens, HIDDEN) - 0.5).bfloat16(), weights, ids.int()


def from_transformers(folder, x, weights, ids):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.model.layers[0].mlp.experts(x.float(), ids.long(), weights)


def test_a_layer_agrees_with_transformers_and_skips_padding(qwen_with_experts, mode):
    x, weights, ids = inputs()
    with started(qwen_with_experts, mode) as engine:
        layer = layers_of(engine.model)[0]
        result = layer.forward_modular(x, weights, ids)
        assert error(result, from_transformers(qwen_with_experts, x, weights, ids)) < 2**-7
        x[5:], ids[5:] = torch.nan, -1
        padded = layer.forward_modular(x, weights, ids)
        assert torch.equal(padded[:5], result[:5])
        assert not padded[5:].any()
    assert f"{LAYERS} layers of experts" in engine.log[0]


def test_the_routers_weight_may_scale_the_input(qwen_with_experts):
    x, weights, ids = inputs()
    weights, ids = weights[:, :1], ids[:, :1]
    expected = from_transformers(qwen_with_experts, x * weights, torch.ones_like(weights), ids)
    with started(qwen_with_experts, "dense") as engine:
        layer = layers_of(engine.model)[0]
        layer.apply_router_weight_on_input = True
        assert error(layer.forward_modular(x, weights, ids), expected) < 2**-6


def test_a_router_has_the_same_bits_in_any_batch(tmp_path, mode, monkeypatch):
    own_init = RoutedExperts.__init__

    def with_a_router(layer, *args, **kwargs):
        own_init(layer, *args, **kwargs)
        layer.router = GateLinear(HIDDEN, 8, out_dtype=torch.float32)
        layer.router.weight.data.normal_()

    monkeypatch.setattr(RoutedExperts, "__init__", with_a_router)
    with started(checkpoints.write(tmp_path, "qwen3_moe", **EXPERTS), mode) as engine:
        router, x = layers_of(engine.model)[0].router, inputs(40)[0]
        logits, _ = router(x)
        assert torch.equal(logits[:1], router(x[:1])[0])
        assert error(logits, x.double() @ router.weight.double().T) < 1e-6  # so never rounded


def test_experts_that_are_still_blank_need_no_force(qwen_with_experts, monkeypatch):
    monkeypatch.setattr(_methods, "has_tuned_kernels", lambda _: True)
    for module in (_methods, packing):
        monkeypatch.setattr(module, "supports", lambda w: w.dim() != 3 or is_one_tall_matrix(w))
    for module in (_loading, packing):
        monkeypatch.setattr(module, "loses_to_cublas", lambda _: False)
    with started(qwen_with_experts, "packed") as engine:
        assert has_packed_experts(engine.worker)


def test_we_make_only_a_softmax_routers_choice(qwen_with_experts, monkeypatch):
    def top_k(logits, slots, renormalize, is_padding):  # the kernel needs a GPU
        weights, ids = logits.float().softmax(-1).topk(slots)
        weights /= weights.sum(-1, keepdim=True) if renormalize else 1
        return weights, ids.int().masked_fill(is_padding[:, None], -1)

    monkeypatch.setattr(_routers, "_has_top_k", lambda _: True)
    monkeypatch.setattr(_routers, "_padding_mask", lambda tokens: torch.arange(tokens) == 1)
    monkeypatch.setattr(_routers, "top_k", top_k)
    x, logits = inputs()[0], torch.randn(9, EXPERTS["num_experts"])
    with started(qwen_with_experts, "dense") as engine:
        runners = _routers.runners(engine.model.modules())
        for runner, scoring in zip(runners, ("softmax", "sigmoid"), strict=True):
            runner.router = FusedTopKRouter(2, EXPERTS["num_experts"], scoring, renormalize=False)
        _routers.serve_choices(runners, x.device)
        expected = top_k(logits, 2, False, torch.arange(9) == 1)
        assert all(map(torch.equal, runners[0].router.select_experts(x, logits), expected))
        assert "_compute_routing" not in vars(runners[1].router)


def test_a_norm_lets_experts_start_only_if_their_router_is_ours(qwen_with_experts):
    with started(qwen_with_experts, "dense") as engine:
        assert _overlap.starts_with_our_kernel(torch.ops.vllm.moe_forward.default.name())
        assert not _overlap.starts_with_our_kernel("aten::mm")
        _routers.runners(engine.model.modules())[-1].gate.quant_method = None
        _overlap.note_experts(engine.model.modules())
        assert not _overlap.starts_with_our_kernel(torch.ops.vllm.moe_forward.default.name())


@pytest.mark.parametrize(
    ("attribute", "value", "reason"),
    [
        ("swiglu_limit", 7.0, "its gate is clamped"),
        ("moe_config.has_bias", True, "it has biases"),
        ("moe_config.is_lora_enabled", True, "LoRA adds to its experts"),
        ("moe_config.moe_parallel_config.enable_eplb", True, "balance the load"),
        ("moe_config.moe_parallel_config.dp_size", 2, "sent between workers"),
        ("moe_config.intermediate_size_per_partition_unpadded", 120, "back end pads it"),
        ("activation", lambda own: type(own)("swigluoai"), "its activation is swigluoai"),
    ],
)
def test_what_would_not_be_exact_is_left_and_named(qwen_with_experts, attribute, value, reason):
    from solgemm.integrations.vllm import _experts

    own_serve = _experts.serve

    def serve_altered(model, request):
        with pytest.MonkeyPatch.context() as patch:
            *path, name = attribute.split(".")
            owner = layers_of(model)[0]
            for step in path:
                owner = getattr(owner, step)
            patch.setattr(owner, name, value(getattr(owner, name)) if callable(value) else value)
            own_serve(model, request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_experts, "serve", serve_altered)
        # vLLM's own needs compiled operators.
        patch.setattr(
            _experts.UnquantizedFusedMoEMethod, "process_weights_after_loading", lambda *_: None
        )
        if vllm.__version__ == "0.26.0":
            patch.setattr(
                "vllm.v1.worker.cpu_model_runner.CPUModelRunner.warming_up_model", lambda _: None
            )
        with started(qwen_with_experts, "packed") as engine:
            left = layers_of(engine.model)[0]
            assert type(left.quant_method) is _experts.UnquantizedFusedMoEMethod
            assert type(left.w13_weight) is torch.nn.Parameter
    assert re.search(rf"Left to vLLM: \S+layers.0\S+ \([^)]*{reason}", engine.log[0])


@pytest.mark.parametrize("way", ["reload_weights", "load_weights"])
def test_new_experts_are_packed_in_place(qwen_with_experts, tmp_path, way):
    new, (x, weights, ids) = checkpoints.write(tmp_path, "qwen3_moe", 1, **EXPERTS), inputs()
    with started(qwen_with_experts, "packed") as engine:
        layer = layers_of(engine.model)[0]
        address = layer.w13_weight._buffer.data_ptr()
        if way == "reload_weights":
            engine.llm.collective_rpc(way, kwargs={"weights_path": str(new)})
        else:
            engine.model.load_weights(checkpoints.weights(new).items())
        assert has_packed_experts(engine.worker)
        assert layer.w13_weight._buffer.data_ptr() == address
        result = layer.forward_modular(x, weights, ids)
    assert error(result, from_transformers(new, x, weights, ids)) < 2**-7


@generates
@pytest.mark.parametrize("expert_parallel", [False, True], ids=["tensor", "expert"])
def test_parallel_workers(tmp_path, expert_parallel, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    folder = checkpoints.write(tmp_path, "qwen2_moe", **FAMILIES["qwen2_moe"])
    with started(folder, "dense") as engine:
        expected = engine.logits(PROMPTS, tokens=1)
    options = {"tensor_parallel_size": 2, "enable_expert_parallel": expert_parallel}
    with started(folder, "packed", **options) as engine:
        assert engine.llm.collective_rpc(has_packed_experts) == [True, True]
        assert distance(engine.logits(PROMPTS, tokens=1), expected) < 0.02


@generates
@pytest.mark.download
def test_a_trained_model_has_the_same_bits_in_both_modes_and_any_batch(monkeypatch):
    files = ["*.json", "*.txt", "*.safetensors"]
    granite = snapshot_download("ibm-granite/granite-3.1-1b-a400m-instruct", allow_patterns=files)
    options = {"skip_tokenizer_init": False, "max_model_len": 16, "max_num_batched_tokens": 16}
    logits = []
    for mode in ("dense", "packed"):
        with started(granite, mode, **options) as engine:
            sampling = vllm.SamplingParams(temperature=0, max_tokens=2)
            (result,) = engine.llm.generate("The capital of France is", sampling, use_tqdm=False)
            assert result.outputs[0].text == " Paris"
            logits += [engine.logits(PROMPTS[:batch], tokens=1)[0] for batch in (1, 3)]
            assert "24 layers of experts" in engine.log[0]
    assert all(each == logits[0] for each in logits)
