import copy
import pickle

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
from reference import randn, relative_error
from torch import nn
from torch.nn.utils import prune
from torch.utils._python_dispatch import TorchDispatchMode

import solgemm

TOKENS = torch.arange(3, 27).view(2, 12)
MLP = "model.layers.0.mlp"


def tiny(family="llama", **options):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 128}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        family, initializer_range=0.15, **sizes, **heads, **tokens, **options
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits


def library_calls(model, kinds=("linear", "swiglu")):
    """How many times a forward pass calls an operator with each word in its name."""
    names = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            if operator.namespace == "solgemm":
                names.append(operator.name())
            return operator(*args, **(kwargs or {}))

    with Recorder():
        logits(model)
    return tuple(sum(kind in name for name in names) for kind in kinds)


def assert_same_logits(model, reference):
    assert relative_error(logits(model), logits(reference)) < 5e-3


@pytest.mark.parametrize(
    ("family", "options", "calls"),
    [
        ("llama", {}, (6, 1)),
        ("mistral", {}, (6, 1)),
        ("qwen2", {}, (6, 1)),
        ("phi3", {}, (4, 1)),
        ("llama", {"hidden_act": "swish"}, (6, 1)),
        ("llama", {"hidden_act": "gelu"}, (8, 0)),
        ("llama", {"mlp_bias": True}, (8, 0)),
        ("gemma", {}, (8, 0)),
        ("bitnet", {"hidden_act": "silu"}, (8, 0)),
    ],
)
def test_patch_and_undo(device, family, options, calls):
    model = tiny(family, **options).to(device)
    original = copy.deepcopy(model)
    patch = solgemm.patch(model, force=True)
    assert library_calls(model) == calls
    assert MLP in (patch.changed if calls[1] else patch.left)
    assert_same_logits(model, original)

    patch.undo()
    assert [type(m) for m in model.modules()] == [type(m) for m in original.modules()]
    assert torch.equal(logits(model), logits(original))


def test_the_cpu_needs_force():
    model = tiny()
    patch = solgemm.patch(model)
    assert patch.changed == {}
    assert library_calls(model) == (0, 0)
    assert str(patch) == (
        "solgemm changed 0 modules and left 9\n  9 left, as only the cpu kernel serves it, "
        "which needs force=True (model.layers.0.self_attn.q_proj, ...)"
    )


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
    assert library_calls(model) == (6, 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_patched_and_has_its_own_weights(clone):
    model = tiny()
    solgemm.patch(model, force=True)
    expected, other = logits(model), clone(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert library_calls(other) == (6, 1)
    assert torch.equal(logits(other), expected)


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
    "adapter": add_adapter,
    "quantised layer": lambda _, mlp: setattr(mlp, "up_proj", Int8Linear(mlp.up_proj)),
    "quantised weight": set_up_weight(lambda weight: weight.as_subclass(ScaledWeight)),
    "transposed weight": set_up_weight(lambda weight: weight.T.contiguous().T),
    "parametrised": lambda _, mlp: nn.utils.parametrize.register_parametrization(
        mlp.up_proj, "weight", nn.ReLU()
    ),
    "pruned": lambda _, mlp: prune.l1_unstructured(mlp.up_proj, "weight", 0.5),
    "float32": lambda model, _: model.float(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("patch_first", [False, True])
def test_altered_layers_stay_correct(change, patch_first):
    model = tiny()
    reference = copy.deepcopy(model)
    if patch_first:
        solgemm.patch(model, force=True)
    for each in (model, reference):
        CHANGES[change](each, each.get_submodule(MLP))
    if not patch_first:
        assert MLP in solgemm.patch(model, force=True).left
    assert library_calls(model)[1] == 0
    assert_same_logits(model, reference)


def test_constant_weights_are_claimed_only_where_they_were_promised(device):
    model = tiny().to(device)
    solgemm.patch(model, force=True, constant_weights=True).undo()
    patch = solgemm.patch(model, force=True)
    expected = logits(model)
    assert library_calls(model, ["constant"]) == (0,)

    patch.undo()
    solgemm.patch(model, force=True, constant_weights=True)
    assert library_calls(model, ["constant"]) == (7,)
    assert torch.equal(logits(model), expected)
    prune.identity(model.lm_head, "weight")
    assert library_calls(model, ["constant", "inference"]) == (6, 1)
    with torch.autocast(device, torch.bfloat16):
        assert library_calls(model, ["constant", "inference"]) == (0, 7)


def test_global_hooks_see_the_projections():
    model, seen = tiny(), []
    solgemm.patch(model, force=True)
    with nn.modules.module.register_module_forward_hook(lambda m, x, y: seen.append(m)):
        logits(model)
    assert model.get_submodule(MLP).gate_proj in seen


class Gated(nn.Module):
    def __init__(self, combine):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (
            nn.Linear(16, 16, bias=False, dtype=torch.float16) for _ in range(3)
        )
        self.combine = combine

    def forward(self, x):
        return self.down_proj(self.combine(self, self.gate_proj(x), self.up_proj(x)))


@pytest.mark.parametrize(
    ("combine", "fused"),
    [
        (lambda m, gate, up: up * F.silu(gate), True),
        (lambda m, gate, up: F.silu(up) * gate, False),
        (lambda m, gate, up: F.silu(gate) * up * 2, False),
        (lambda m, gate, up: F.silu(gate.clamp(max=0.1)) * up, False),
        (lambda m, gate, up: F.silu(gate) * (F.dropout(up) if m.training else up), False),
        (lambda m, gate, up: F.silu(gate) * (up if up.sum() > 0 else -up), False),
        (lambda m, gate, up: (up.neg_(), F.silu(gate) * up)[1], False),
        (lambda m, gate, up: (setattr(m, "seen", gate), F.silu(gate) * up)[1], False),
    ],
)
def test_only_an_exact_swiglu_is_fused(combine, fused):
    mlp, x = Gated(combine).eval(), randn(5, 16)
    expected = mlp(x)
    assert ("" in solgemm.patch(mlp, force=True).changed) == fused
    assert relative_error(mlp(x=x), expected) < 5e-3
    assert relative_error(mlp(x), expected) < 5e-3


def test_a_patched_model_trains(device):
    model = tiny().to(device)
    reference, tokens = copy.deepcopy(model), TOKENS.to(device)
    solgemm.patch(model, force=True)
    for each in (model, reference):
        each(tokens, labels=tokens).loss.backward()
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert relative_error(actual.grad, expected.grad) < 1e-2


def test_a_patched_model_compiles_whole(device):
    # Under tracing, transformers passes SDPA a mask, and so gets a kernel that rounds differently.
    model, graphs = tiny(attn_implementation="eager").to(device), []
    solgemm.patch(model, force=True)
    compiled = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert torch.equal(logits(compiled), logits(model))
    assert "solgemm.swiglu" in graphs[0].code
    assert "solgemm.linear" in graphs[0].code


def test_patch_wants_a_module():
    with pytest.raises(TypeError, match=r"model is a dict; expected a torch\.nn\.Module"):
        solgemm.patch({})
