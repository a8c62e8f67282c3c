"""An MLP is fused only while nothing can make it compute something else."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from models import MLP, ones, ones_layer, recorded_calls, tiny
from reference import randn, relative_error
from torch import nn

import solgemm

ACTIVATION = F.silu


class Gated(nn.Module):
    """With weights of ones and a plain SwiGLU, a row of ones gives 512."""

    def __init__(self, combine=lambda m, gate, up: F.silu(gate) * up, **attributes):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (ones_layer() for _ in range(3))
        self.combine = combine
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.down_proj(self.combine(self, self.gate_proj(x), self.up_proj(x)))


def value(mlp, x=None):
    (result,) = mlp(ones() if x is None else x).unique().tolist()
    return result


def compiled_code(mlp, x):
    graphs = []
    torch.compile(mlp, fullgraph=True, backend=lambda g, _: graphs.append(g.code) or g)(x)
    return graphs[0]


def with_activation(m, gate, up):
    return m.act(gate) * up


def catching(m, gate, up):
    try:
        return F.silu(gate) * up
    except RuntimeError:
        return up


def keeping(m, gate, up):
    m.seen = gate
    return F.silu(gate) * up


@pytest.mark.parametrize(
    ("combine", "attributes", "function"),
    [
        (lambda m, gate, up: up * F.silu(gate), {}, "swiglu"),
        (lambda m, gate, up: F.silu(up) * gate, {}, "swiglu"),
        (lambda m, gate, up: torch.mul(F.silu(gate, inplace=True), up), {}, "swiglu"),
        (lambda m, gate, up: F.gelu(gate).mul(up), {}, "geglu"),
        (lambda m, gate, up: F.gelu(gate, approximate="tanh") * up, {}, "geglu"),
        (with_activation, {"act": nn.SiLU()}, "swiglu"),
        (with_activation, {"act": nn.GELU("tanh")}, "geglu"),
        (with_activation, {"act": F.gelu}, "geglu"),
        (with_activation, {"act": partial(F.gelu, approximate="tanh")}, "geglu"),
        (lambda m, gate, up: m._activation(gate) * up, {"_activation": nn.SiLU()}, "swiglu"),
        (lambda m, gate, up: m._mlp(gate) * up, {"_mlp": nn.SiLU(), "_original": 1}, "swiglu"),
        (with_activation, {"act": nn.PReLU(dtype=torch.float16)}, None),
        (lambda m, gate, up: F.silu(gate) * up * 2, {}, None),
        (lambda m, gate, up: F.silu(gate) * gate, {}, None),
        (lambda m, gate, up: F.silu(gate.clamp(max=0.1)) * up, {}, None),
        (lambda m, gate, up: F.silu(gate) * (F.dropout(up) if m.training else up), {}, None),
        (lambda m, gate, up: F.silu(gate) * (up if up.sum() > 0 else -up), {}, None),
        (lambda m, gate, up: F.silu(gate) * (up, gate)[m.swap is None], {"swap": 0}, None),
        (lambda m, gate, up: (up.neg_(), F.silu(gate) * up)[1], {}, None),
        (lambda m, gate, up: (F.silu(up, inplace=True), F.silu(gate) * up)[1], {}, None),
        (lambda m, gate, up: (m.log.append(gate), F.silu(gate) * up)[1], {"log": []}, None),
        (lambda m, gate, up: (setattr(m, "seen", gate), F.silu(gate) * up)[1], {}, None),
        (catching, {}, None),
        (keeping, {}, None),
    ],
)
def test_only_an_exact_gate_is_fused(combine, attributes, function):
    mlp, x = Gated(combine, **attributes).half().eval(), randn(5, 8)
    for weight in mlp.parameters():
        nn.init.normal_(weight)
    assert solgemm.patch(mlp, force=True).changed.get("") == function
    assert not getattr(mlp, "log", None)
    assert not hasattr(mlp, "seen")
    with recorded_calls() as calls:
        actual = mlp(x)
    assert calls == ({function: 1, "linear": 1} if function else {"linear": 3})
    assert relative_error(actual, Gated.forward(mlp, x)) < 5e-3
    assert relative_error(actual, mlp(x=x)) < 5e-3
    if function:
        assert f"solgemm.{function}" in compiled_code(mlp, x)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_the_two_gelus_are_told_apart(approximate):
    mlp = Gated(with_activation, act=nn.GELU(approximate)).half()
    solgemm.patch(mlp, force=True)
    gate = torch.tensor(-3.0, dtype=torch.float64)  # where they differ by a tenth
    expected = 8 * gate * F.gelu(gate, approximate=approximate)
    assert value(mlp, ones().half() * gate / 8) == pytest.approx(expected.item(), rel=2e-3)


class SharedExpert(Gated):
    def forward(self, x):
        y = self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))
        if self.expert_gate is not None:
            y = F.sigmoid(self.expert_gate(x)) * y
        return y


def half_open_gate():
    gate = ones_layer()
    nn.init.zeros_(gate.weight)
    return gate


@pytest.mark.parametrize("has_gate", [False, True])
def test_a_test_for_none_is_fused_while_its_answer_stays(has_gate):
    mlp = SharedExpert(expert_gate=half_open_gate() if has_gate else None)
    assert solgemm.patch(mlp, force=True).changed[""] == "swiglu"
    with recorded_calls() as calls:
        assert value(mlp) == (256 if has_gate else 512)
    assert calls["swiglu"] == 1
    assert "solgemm.swiglu" in compiled_code(mlp, ones())
    mlp.expert_gate = None if has_gate else half_open_gate()
    assert value(mlp) == (512 if has_gate else 256)


class Scaled(Gated):
    scale = 1

    def forward(self, x):
        y = self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))
        return y if self.scale == 1 else y * self.scale


def test_a_branch_on_state_is_kept():
    mlp = Scaled()
    assert "Scaled.forward has a branch" in solgemm.patch(mlp, force=True).left[""]
    mlp.scale = 2
    assert value(mlp) == 1024


class Clamping(nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def forward(self, gate):
        return F.silu(gate.clamp(max=7) if self.condition(gate) else gate)


@pytest.mark.parametrize(
    "condition",
    [
        lambda gate: not torch.is_grad_enabled(),
        lambda gate: isinstance(gate, torch.Tensor),
        lambda gate: type(gate) is torch.Tensor,
        lambda gate: gate.dtype is torch.bfloat16,
    ],
)
@pytest.mark.parametrize("where", ["a function", "a child"])
def test_a_branch_is_kept_in_anything_that_forward_calls(condition, where):
    def combine(m, gate, up):
        return F.silu(gate.clamp(max=7) if condition(gate) else gate) * up

    mlp = (
        Gated(combine) if where == "a function" else Gated(with_activation, act=Clamping(condition))
    )
    assert "has a branch" in solgemm.patch(mlp, force=True).left[""]
    with torch.no_grad():
        assert value(mlp) == 8 * 7 * 8


def relu6(input, inplace=False):
    return input.clamp(0, 6)


# Each makes the activation of 8 be 6. The first entry is the MLP's options.
LATER_CHANGES = {
    "child": ({"act": nn.SiLU()}, lambda m, _: setattr(m, "act", nn.ReLU6())),
    "attribute": ({"act": F.silu}, lambda m, _: setattr(m, "act", relu6)),
    "child's forward": ({"act": nn.SiLU()}, lambda m, _: setattr(m.act, "forward", relu6)),
    "child's class": (
        {"act": nn.SiLU()},
        lambda _, change: (
            change.setattr(nn.SiLU, "forward", nn.ReLU6.forward)
            or change.setattr(nn.SiLU, "min_val", 0, raising=False)
            or change.setattr(nn.SiLU, "max_val", 6, raising=False)
        ),
    ),
    "own class": (
        {},
        lambda _, change: change.setattr(Gated, "forward", lambda m, x: m.down_proj(48 * x)),
    ),
    "global": (
        {"combine": lambda m, gate, up: ACTIVATION(gate) * up},
        lambda _, change: change.setitem(globals(), "ACTIVATION", relu6),
    ),
    "PyTorch's function": ({}, lambda _, change: change.setattr(F, "silu", relu6)),
    "reloaded code": (
        {"act": F.silu},
        lambda _, change: change.setattr(
            with_activation, "__code__", (lambda m, gate, up: 6 * up).__code__
        ),
    ),
}


@pytest.mark.parametrize("name", LATER_CHANGES)
def test_a_later_change_of_what_the_code_looks_up_is_obeyed(name, monkeypatch):
    options, change = LATER_CHANGES[name]
    mlp = Gated(with_activation, **options) if "act" in options else Gated(**options)
    assert solgemm.patch(mlp, force=True).changed[""] == "swiglu"
    assert value(mlp) == 512
    change(mlp, monkeypatch)
    assert value(mlp) == 8 * 6 * 8


def test_a_later_change_of_a_closure_is_obeyed():
    activation = F.silu
    mlp = Gated(lambda m, gate, up: activation(gate) * up)
    assert solgemm.patch(mlp, force=True).changed[""] == "swiglu"
    activation = relu6
    assert value(mlp) == 8 * 6 * 8


def test_a_later_change_of_an_option_is_obeyed():
    module, function = nn.GELU(), partial(F.gelu, approximate="none")
    mlps = [Gated(with_activation, act=act).half() for act in (module, function)]
    solgemm.patch(nn.ModuleList(mlps), force=True)
    module.approximate = function.keywords["approximate"] = "tanh"
    expected = 8 * -3 * -1.5 * (1 + math.tanh(math.sqrt(2 / math.pi) * (-3 - 0.044715 * 27)))
    for mlp in mlps:
        assert value(mlp, ones().half() * -3 / 8) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("family", ["llama", "gemma"])
def test_a_compiled_mlp_notices_a_later_change(family):
    mlp, x, graphs = tiny(family).get_submodule(MLP), randn(3, 64), []
    solgemm.patch(mlp, force=True)
    compiled = torch.compile(mlp, fullgraph=True, backend=lambda g, _: graphs.append(g.code) or g)
    compiled(x)
    mlp.act_fn = nn.ReLU()
    assert torch.equal(compiled(x), mlp.down_proj(mlp.gate_proj(x).relu() * mlp.up_proj(x)))
    assert ["glu" in code for code in graphs] == [True, False]


class OtherNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.w2, self.w3 = (ones_layer() for _ in range(3))

    def hidden(self, x):
        return F.silu(self.w1(x)) * self.w3(x)

    def forward(self, x):
        return self.w2(self.hidden(x))


def test_names_do_not_matter_and_methods_are_read():
    mlp = OtherNames()
    assert solgemm.patch(mlp, force=True).changed[""] == "swiglu"
    assert value(mlp) == 512
    assert "solgemm.swiglu" in compiled_code(mlp, ones())


def test_another_object_s_method_is_not_taken_for_one_s_own():
    mlp, other = OtherNames(), OtherNames()
    nn.init.constant_(other.w3.weight, 2)
    mlp.hidden = other.hidden
    solgemm.patch(mlp, force=True)
    assert value(mlp) == 1024
