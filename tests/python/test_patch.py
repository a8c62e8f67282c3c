"""What patch changes and reports, and what may be done to a model before and after."""

import copy
import gc
import pickle
import weakref

import peft
import pytest
import torch
import torch.nn.functional as F
from models import (
    MLP,
    TOKENS,
    assert_same_logits,
    library_calls,
    logits,
    ones,
    ones_layer,
    recorded_calls,
    tiny,
)
from reference import relative_error, torchscript
from torch import nn
from torch.nn.utils import prune

import solgemm

LLAMA_CALLS = {"linear": 6, "swiglu": 1}


@pytest.mark.parametrize(
    ("family", "options", "calls"),
    [
        ("llama", {}, LLAMA_CALLS),
        ("phi3", {}, {"linear": 4, "swiglu": 1}),
        ("llama", {"hidden_act": "swish"}, LLAMA_CALLS),
        ("llama", {"hidden_act": "gelu"}, {"linear": 6, "geglu": 1}),
        ("gemma", {}, {"linear": 6, "geglu": 1}),
        ("llama", {"hidden_act": "relu"}, {"linear": 8}),
        ("llama", {"mlp_bias": True}, {"linear": 8}),
        ("bitnet", {"hidden_act": "silu"}, {"linear": 8}),
    ],
)
def test_patch_and_undo(device, family, options, calls):
    model = tiny(family, **options).to(device)
    original = copy.deepcopy(model)
    patch = solgemm.patch(model, force=True)
    assert library_calls(model) == calls
    assert MLP in (patch.left if calls.keys() == {"linear"} else patch.changed)
    assert_same_logits(model, original)

    patch.undo()
    assert [type(m) for m in model.modules()] == [type(m) for m in original.modules()]
    assert [vars(m).keys() for m in model.modules()] == [vars(m).keys() for m in original.modules()]
    assert torch.equal(logits(model), logits(original))


def test_the_cpu_needs_force():
    model = tiny()
    patch = solgemm.patch(model)
    assert patch.changed == {}
    assert library_calls(model) == {}
    assert str(patch).splitlines() == [
        "solgemm changed 0 modules and left 9",
        "  9 left, as only the cpu kernel serves it, which needs force=True "
        "(model.layers.0.self_attn.q_proj, ...): 82.3% of the weights",
        "It serves 0.0% of the weights; 17.3% are embeddings, which are only looked up",
    ]


@pytest.mark.parametrize("tied", [False, True])
def test_the_share_served_counts_each_weight_once(tied):
    table, layers, norms = 128 * 64, (64 + 32 + 32 + 64 + 3 * 96) * 64, 3 * 64
    patch = solgemm.patch(tiny(tie_word_embeddings=tied), force=True)
    assert patch.served == pytest.approx((layers + table) / (layers + norms + (2 - tied) * table))


@pytest.mark.parametrize(
    ("family", "options", "name", "kind", "reason"),
    [
        ("gpt_oss", {"num_local_experts": 8}, f"{MLP}.experts", "GptOssExperts", "it has biases"),
        ("gpt2", {}, "transformer.h.0.mlp.c_fc", "Conv1D", "Conv1D"),
    ],
)
def test_the_report_names_large_weights_that_are_not_served(family, options, name, kind, reason):
    model = tiny(family, **options)
    patch = solgemm.patch(model, force=True)
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    served = sum(p.numel() for layer in layers for p in layer.parameters())
    assert patch.served == pytest.approx(served / model.num_parameters())
    assert patch.served < 0.2
    assert reason in patch.left[name]
    (line,) = (line for line in str(patch).splitlines() if reason in line)
    holders = [module for module in model.modules() if type(module).__name__ == kind]
    held = sum(p.numel() for module in holders for p in module.parameters())
    assert line.endswith(f": {held / model.num_parameters():.1%} of the weights")


class ParallelLinear(nn.Module):
    """As vLLM's layers: no nn.Linear, no in_features, and a pair as its result."""

    def __init__(self, rows):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(rows, 8, dtype=torch.bfloat16))

    def forward(self, x):
        return F.linear(x, self.weight), None


class ParallelMlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_up_proj, self.down_proj = ParallelLinear(16), ParallelLinear(8)

    def forward(self, x):
        gate, up = self.gate_up_proj(x)[0].chunk(2, dim=-1)
        return self.down_proj(F.silu(gate) * up)[0]


def test_the_report_blames_layers_of_another_kind_and_not_the_formula():
    reason = f"it is a {__name__}.ParallelLinear, not a plain nn.Linear"
    patch = solgemm.patch(ParallelMlp(), force=True)
    assert patch.left == {
        "": f"gate_up_proj: {reason}",
        "gate_up_proj": reason,
        "down_proj": reason,
    }
    assert patch.served == 0


def test_a_layer_that_is_never_called_is_not_claimed():
    patch = solgemm.patch(nn.MultiheadAttention(8, 2, dtype=torch.float16), force=True)
    assert (patch.changed, patch.served, list(patch.left)) == ({}, 0, ["", "out_proj"])


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("script", [torchscript("script")])
def test_a_scripted_model_is_left(script):
    scripted = script(tiny(hidden_act="swish").get_submodule(MLP))
    assert solgemm.patch(scripted, force=True).changed == {}


def test_lazy_layers_are_left():
    model = nn.Sequential(nn.LazyLinear(8), nn.LazyConv1d(8, 3))
    assert solgemm.patch(model, force=True).changed == {}


def test_weights_and_saved_files_are_unchanged(tmp_path):
    model = tiny(tie_word_embeddings=True)
    places = {name: tensor.data_ptr() for name, tensor in model.state_dict().items()}
    model.save_pretrained(tmp_path / "before")
    solgemm.patch(model, force=True)
    model.save_pretrained(tmp_path / "after")
    assert {name: tensor.data_ptr() for name, tensor in model.state_dict().items()} == places
    before, after = (
        {file.name: file.read_bytes() for file in (tmp_path / folder).iterdir()}
        for folder in ("before", "after")
    )
    assert before == after


def test_a_second_patch_changes_nothing_and_owns_nothing():
    model = tiny()
    first = solgemm.patch(model, force=True)
    second = solgemm.patch(model, force=True)
    assert second.left == dict.fromkeys(first.changed, "it is already patched")
    second.undo()
    assert library_calls(model) == LLAMA_CALLS


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_patched_and_has_its_own_weights(clone):
    model = tiny()
    solgemm.patch(model, force=True)
    expected, other = logits(model), clone(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert library_calls(other) == LLAMA_CALLS
    assert torch.equal(logits(other), expected)


def test_a_patched_model_is_freed_without_the_collector():
    model = tiny()
    solgemm.patch(model, force=True)
    weight = weakref.ref(model.get_submodule(MLP).gate_proj.weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


class Int8Linear(nn.Linear):
    def __init__(self, layer):
        super().__init__(layer.in_features, layer.out_features, bias=False)
        self.weight = nn.Parameter((layer.weight * 128).round().char(), requires_grad=False)

    def forward(self, x):
        return F.linear(x, self.weight.half() / 128)


class ScaledWeight(torch.Tensor):
    """Stands for a quantised weight: its bits mean something else."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is F.linear:
            return F.linear(args[0], 2 * args[1].as_subclass(torch.Tensor))
        return super().__torch_function__(function, types, args, kwargs)


def add_adapter(model, mlp):
    torch.manual_seed(1)
    config = peft.LoraConfig(target_modules=["gate_proj", "q_proj"], init_lora_weights=False)
    peft.inject_adapter_in_model(config, model)


def replace_forward(model, mlp):
    forward = mlp.up_proj.forward
    mlp.up_proj.forward = lambda x: -forward(x)


def override_forward(model, mlp):
    kind = type(mlp.up_proj)
    members = {"forward": lambda self, x: -kind.forward(self, x)}
    mlp.up_proj.__class__ = type("Negating", (kind,), members)


class NegatedCall(nn.Linear):
    def __call__(self, x):
        return -super().__call__(x)


def set_up_weight(make):
    def change(model, mlp):
        mlp.up_proj.weight = nn.Parameter(make(mlp.up_proj.weight.data))

    return change


CHANGES = {
    "hook": lambda _, mlp: mlp.gate_proj.register_forward_hook(lambda m, x, y: -y),
    "pre-hook": lambda _, mlp: mlp.up_proj.register_forward_pre_hook(lambda m, x: -x[0]),
    "activation hook": lambda _, mlp: mlp.act_fn.register_forward_hook(lambda m, x, y: -y),
    "other activation": lambda _, mlp: setattr(mlp, "act_fn", nn.ReLU()),
    "replaced forward": replace_forward,
    "overridden forward": override_forward,
    "overridden call": lambda _, mlp: setattr(mlp.up_proj, "__class__", NegatedCall),
    "adapter": add_adapter,
    "quantised layer": lambda _, mlp: setattr(mlp, "up_proj", Int8Linear(mlp.up_proj)),
    "quantised weight": set_up_weight(lambda weight: weight.as_subclass(ScaledWeight)),
    "transposed weight": set_up_weight(lambda weight: weight.T.contiguous().T),
    "parametrised": lambda _, mlp: nn.utils.parametrize.register_parametrization(
        mlp.up_proj, "weight", nn.ReLU()
    ),
    "bias": lambda _, mlp: setattr(mlp.up_proj, "bias", nn.Parameter(torch.ones(96).half())),
    "one up row": set_up_weight(lambda weight: weight[:1]),
    "pruned": lambda _, mlp: prune.l1_unstructured(mlp.up_proj, "weight", 0.5),
    "float64": lambda model, _: model.double(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("patch_first", [False, True])
def test_altered_layers_stay_correct(change, patch_first):
    model = tiny()
    reference = copy.deepcopy(model)
    if patch_first:
        patch = solgemm.patch(model, force=True)
    for each in (model, reference):
        CHANGES[change](each, each.get_submodule(MLP))
    if not patch_first:
        patch = solgemm.patch(model, force=True)
        assert MLP in patch.left
    assert "swiglu" not in library_calls(model)
    assert relative_error(logits(model), logits(reference)) < 5e-3

    patch.undo()
    assert library_calls(model) == {}
    assert torch.equal(logits(model), logits(reference))


def test_constant_weights_are_claimed_only_where_they_were_promised(device):
    model = tiny().to(device)
    solgemm.patch(model, force=True, constant_weights=True).undo()
    patch = solgemm.patch(model, force=True)
    expected = logits(model)
    assert library_calls(model) == LLAMA_CALLS

    patch.undo()
    solgemm.patch(model, force=True, constant_weights=True)
    assert library_calls(model)["constant"] == 7
    assert torch.equal(logits(model), expected)
    prune.identity(model.lm_head, "weight")
    assert library_calls(model) == LLAMA_CALLS | {"constant": 6}


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_a_global_hook_sees_each_projection_once(kind):
    mlp, seen = tiny().get_submodule(MLP), []
    solgemm.patch(mlp, force=True)
    x = torch.ones(2, 64, dtype=torch.float16, requires_grad=True)
    with getattr(nn.modules.module, f"register_module_{kind}_hook")(lambda m, *_: seen.append(m)):
        mlp(x).sum().backward()
    assert [seen.count(child) for child in mlp.children()] == [1, 1, 1, 1]


def test_without_fusion_hooks_and_disabled_adapters_change_no_bit(device):
    model = tiny(dtype=torch.bfloat16).to(device)
    patch = solgemm.patch(model, force=True, fuse=False)
    assert (library_calls(model), patch.left) == ({"linear": 8}, {})
    expected = logits(model)
    model.get_submodule(MLP).gate_proj.register_forward_hook(lambda *_: None)
    assert torch.equal(logits(model), expected)
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(model, config)
    assert not torch.equal(logits(adapted), expected)
    with adapted.disable_adapter():
        assert torch.equal(logits(adapted), expected)


class Named(nn.Linear):
    """A subclass that leaves forward alone."""


def test_a_subclass_that_inherits_forward_is_patched():
    layer = Named(8, 8, dtype=torch.float16)
    patch = solgemm.patch(layer, force=True)
    other = pickle.loads(pickle.dumps(layer))
    with recorded_calls() as calls:
        other(ones().half())
    assert calls == {"linear": 1}
    assert isinstance(other, Named)
    patch.undo()
    assert type(layer) is Named


@pytest.mark.parametrize("patch_first", [False, True])
def test_a_replaced_class_forward_is_obeyed(monkeypatch, patch_first):
    layer, stock = ones_layer(), nn.Linear.forward
    if patch_first:
        solgemm.patch(layer, force=True)
    monkeypatch.setattr(nn.Linear, "forward", lambda self, input: 2 * stock(self, input))
    if not patch_first:
        assert "forward is not nn.Linear's" in solgemm.patch(layer, force=True).left[""]
    assert layer(ones()).tolist() == [[16] * 8]


def test_a_wrapper_of_the_patched_forward_survives_undo():
    mlp = tiny().get_submodule(MLP)
    x = torch.randn(3, 64).half()
    expected, patch = mlp(x), solgemm.patch(mlp, force=True)
    for module in (mlp, mlp.down_proj):
        module.forward = lambda x, forward=module.forward: -forward(x)
    patch.undo()
    assert torch.equal(mlp(x), expected)


def test_a_mode_that_redefines_linear_is_obeyed():
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            return 2 * result if function is F.linear else result

    layer = ones_layer()
    solgemm.patch(layer, force=True)
    with Doubling():
        assert layer(ones()).tolist() == [[16] * 8]
    with torch.device("cpu"), recorded_calls() as calls:
        layer(ones())
    assert calls == {"linear": 1}


@pytest.mark.parametrize(
    "bias", [torch.ones(1, 8, dtype=torch.bfloat16), torch.ones((), dtype=torch.bfloat16)]
)
def test_any_bias_that_pytorch_takes_is_added(bias):
    layer = ones_layer()
    layer.bias = nn.Parameter(bias)
    solgemm.patch(layer, force=True)
    assert layer(ones()).tolist() == [[9] * 8]


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_dynamic_quantisation_converts_after_undo():
    model = nn.Sequential(nn.Linear(8, 8))
    solgemm.patch(model, force=True).undo()
    assert (
        type(torch.ao.quantization.quantize_dynamic(model)[0])
        is torch.ao.nn.quantized.dynamic.Linear
    )


@pytest.mark.parametrize("family", ["llama", "gemma"])
def test_a_patched_model_trains(device, family):
    model = tiny(family).to(device)
    reference, tokens = copy.deepcopy(model), TOKENS.to(device)
    solgemm.patch(model, force=True)
    for each in (model, reference):
        each(tokens, labels=tokens).loss.backward()
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert relative_error(actual.grad, expected.grad) < 1e-2


def test_patch_wants_a_module():
    with pytest.raises(TypeError, match=r"model is a dict; expected a torch\.nn\.Module"):
        solgemm.patch({})
