"""patch on mixture-of-experts models, and packing while from_pretrained loads."""

import copy
import io

import pytest
import torch
from models import (
    TOKENS,
    assert_same_logits,
    assert_same_weights,
    library_calls,
    logits,
    packed_names,
    pair,
    tiny,
    wide,
)
from reference import relative_error, run_python, same_bits
from torch import nn
from transformers import AutoModelForCausalLM
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

import solgemm
from solgemm._weights.tensor import is_packed

LOCAL = {"num_local_experts": 6, "num_experts_per_tok": 2}
QWEN = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
GROUPED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
GROUPED |= {"n_group": 2, "topk_group": 1}
FAMILIES = {
    "dots1": GROUPED | {"n_shared_experts": 1},
    "ernie4_5_moe": {
        "moe_num_experts": 6,
        "moe_k": 2,
        "moe_intermediate_size": 64,
        "num_hidden_layers": 2,
    },
    "glm4_moe": GROUPED | {"first_k_dense_replace": 0},
    "granitemoe": LOCAL,
    "mixtral": LOCAL,
    "nemotron_h": GROUPED
    | {
        "layers_block_type": ["attention", "moe"],
        "num_hidden_layers": None,
        "moe_shared_expert_intermediate_size": 64,
    },
    "olmoe": {"num_experts": 6, "num_experts_per_tok": 2, "num_key_value_heads": 2},
    "phimoe": LOCAL,
    "qwen2_moe": QWEN | {"shared_expert_intermediate_size": 64},
    "qwen3_moe": QWEN | {"hidden_act": "gelu_pytorch_tanh"},
}
EXPERTS = "model.layers.0.mlp.experts"
STACKS = {f"{EXPERTS}.gate_up_proj", f"{EXPERTS}.down_proj"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_keeps_its_logits_and_packed_has_the_dense_bits(device, family):
    model = tiny(family, **FAMILIES[family]).to(device)
    stock, patch = copy.deepcopy(model), solgemm.patch(model, force=True)
    assert library_calls(model)["experts"] == list(patch.changed.values()).count("experts") == 1
    assert_same_logits(model, stock)
    patch.undo()
    assert torch.equal(logits(model), logits(stock))

    model, patch, dense = pair(device, family, **FAMILIES[family])
    assert sum(is_packed(weight) for weight in model.parameters() if weight.dim() == 3) == 2
    assert patch.served > 0.8
    assert same_bits(logits(model), logits(dense))


def test_a_tuned_kernel_needs_no_force(tuned_kernel):
    patch = solgemm.patch(tiny("qwen3_moe", **QWEN).cuda())
    assert (EXPERTS in patch.changed) == (tuned_kernel == "hopper")


def with_own_gate(experts):
    experts._apply_gate = lambda both: both[..., ::2].clamp(max=0.1)


def with_own_implementation(experts):
    ALL_EXPERTS_FUNCTIONS.register("own", lambda module, x, *_: x)
    experts.config._experts_implementation = "own"


CHANGES = {
    "its gate has code of its own": with_own_gate,
    "its activation is not": lambda experts: setattr(experts, "act_fn", nn.Tanh()),
    "not one of transformers' own": with_own_implementation,
}


@pytest.mark.parametrize("reason", CHANGES)
def test_what_would_not_be_exact_is_left_before_or_after(reason):
    early = tiny("qwen3_moe", **QWEN)
    late, stock = copy.deepcopy(early), copy.deepcopy(early)
    solgemm.patch(late, force=True)
    for model in (early, late, stock):
        CHANGES[reason](model.get_submodule(EXPERTS))
    assert reason in solgemm.patch(early, force=True).left[EXPERTS]
    for model in (early, late):
        assert "experts" not in library_calls(model)
        assert_same_logits(model, stock)


def test_other_experts_are_left_by_name():
    assert solgemm.patch(tiny("gpt_oss", **LOCAL), force=True).left[EXPERTS] == "it has biases"
    odd = tiny("qwen3_moe", **QWEN | {"moe_intermediate_size": 60})
    assert "no multiples of 8" in solgemm.patch(odd, force=True).left[EXPERTS]
    assert "needs force=True" in solgemm.patch(tiny("qwen3_moe", **QWEN)).left[EXPERTS]


def test_hooks_still_run():
    model, seen = pair("cpu", "qwen3_moe", **QWEN)[0], []
    experts = model.get_submodule(EXPERTS)
    experts.register_forward_hook(lambda *_: seen.append("experts"))
    assert library_calls(model)["experts"] == 1
    experts.act_fn.register_forward_hook(lambda *_: seen.append("activation"))
    assert "experts" not in library_calls(model)
    assert set(seen) == {"experts", "activation"}


def test_a_cast_model_runs_its_own_code_or_autocasts(device):
    model, _, dense = pair(device, "qwen3_moe", **QWEN)
    assert "experts" not in library_calls(model.float())
    with torch.autocast(device, torch.bfloat16):
        assert library_calls(model)["experts"] == 1
        assert relative_error(logits(model), logits(dense)) < 0.1


def test_training_has_the_stock_gradients(device):
    model = tiny("qwen3_moe", **QWEN).to(device).train()
    stock, tokens = copy.deepcopy(model), TOKENS.to(device)
    solgemm.patch(model, force=True)
    for each in (model, stock):
        each(tokens, labels=tokens).loss.backward()
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert relative_error(ours.grad, theirs.grad) < 0.02


def test_a_packed_model_compiles_whole(device):
    model = pair(device, "qwen3_moe", **QWEN)[0]
    with torch.no_grad():
        result = torch.compile(model, fullgraph=True, backend="aot_eager")(TOKENS.to(device))
    assert same_bits(result.logits, logits(model))
    assert packed_names(model) >= STACKS


@pytest.mark.parametrize("assign", [False, True])
def test_a_packed_model_loads_new_weights(device, assign):
    model, (_, _, other) = pair(device, "qwen3_moe", **QWEN)[0], pair(device, "qwen3_moe", **QWEN)
    model.load_state_dict(copy.deepcopy(other.state_dict()), assign=assign)
    assert same_bits(logits(model), logits(other))
    assert packed_names(model) >= STACKS


def test_a_packed_model_is_copied_pickled_and_undone():
    model, patch, dense = pair("cpu", "qwen3_moe", **QWEN)
    assert patch.packed.keys() >= STACKS
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert library_calls(other)["experts"] == 1
        assert same_bits(logits(other), logits(dense))
    patch.undo()
    assert not packed_names(model)
    assert_same_weights(model.state_dict(), dense.state_dict())


def load_packed(folder, device, **options):
    config = solgemm.PackedConfig(force=True)
    return AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, device_map=device, **options
    )


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3_moe", QWEN),
        ("mixtral", LOCAL),
        ("gpt_oss", LOCAL),
        ("llama", {"tie_word_embeddings": True}),
    ],
)
def test_loading_packs_what_patch_would_and_saves_an_ordinary_checkpoint(
    tmp_path, device, family, options
):
    wide(family, **options).save_pretrained(first := tmp_path / "first")
    patched = AutoModelForCausalLM.from_pretrained(first, device_map=device)
    solgemm.patch(patched, force=True, pack=True)
    model = load_packed(first, device)
    assert packed_names(model) == packed_names(patched) != set()
    assert same_bits(logits(model), logits(patched))

    model.save_pretrained(second := tmp_path / "second")
    assert packed_names(model) == packed_names(patched)
    for name in ("config.json", "model.safetensors"):
        assert (second / name).read_bytes() == (first / name).read_bytes()


def test_loading_holds_few_dense_weights(tmp_path, monkeypatch):
    wide("qwen3_moe", num_hidden_layers=6, **QWEN).save_pretrained(tmp_path)
    dense_stacks, own_register = [], nn.Module.register_parameter

    def register(module, name, weight):
        own_register(module, name, weight)
        if weight is not None and weight.dim() == 3 and not weight.is_meta:
            dense_stacks.append(not is_packed(weight))

    monkeypatch.setattr(nn.Module, "register_parameter", register)
    load_packed(tmp_path, "cpu")
    assert dense_stacks == [False] * 12


def test_loading_peaks_near_the_packed_size(tmp_path, cuda):
    sizes = QWEN | {"hidden_size": 1024, "moe_intermediate_size": 1024, "num_hidden_layers": 12}
    with torch.device(cuda):
        wide("qwen3_moe", **sizes).save_pretrained(tmp_path)
    torch.cuda.reset_peak_memory_stats()
    model = load_packed(tmp_path, None)
    layer_bytes = 6 * 3 * 1024 * 1024 * 2
    assert model.device.type == cuda
    assert torch.cuda.max_memory_allocated() < torch.cuda.memory_allocated() + 2 * layer_bytes


def test_loading_refuses_what_it_cannot_pack_or_check(tmp_path):
    wide().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="float16, and only bfloat16 packs"):
        load_packed(tmp_path, "cpu", dtype=torch.float16)
    with pytest.raises(
        RuntimeError, match=r"gate_proj.weight has shape \[192, 128\]; expected \[64"
    ):
        load_packed(tmp_path, "cpu", intermediate_size=64)


def test_importing_the_package_does_not_import_transformers():
    script = "import sys, solgemm; assert 'transformers' not in sys.modules"
    assert run_python("-c", script).returncode == 0
