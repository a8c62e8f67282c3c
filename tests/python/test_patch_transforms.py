"""Patched modules under differentiation, tracing, export, compilation and autocast."""

import copy

import pytest
import torch
from models import MLP, TOKENS, library_calls, logits, ones, ones_layer, recorded_calls, tiny
from reference import TRACERS, randn, relative_error, torchscript
from torch import func
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import solgemm

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


@pytest.fixture
def layer():
    layer = ones_layer().requires_grad_(False)
    solgemm.patch(layer, force=True)
    return layer


def test_forward_mode_gives_the_tangent(layer):
    assert func.jvp(layer, (ones(),), (ones(),))[1].tolist() == [[8] * 8]
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(ones(), ones()))).tangent
    assert tangent.tolist() == [[8] * 8]


@pytest.mark.parametrize("trace", TRACERS)
def test_a_graph_traced_without_gradients_has_them(layer, trace):
    with torch.no_grad():
        traced = trace(layer, ones())
    x = ones(requires_grad=True)
    (traced(x) + x).sum().backward()
    assert x.grad.tolist() == [[9] * 8]


def test_a_frozen_layer_keeps_no_input(layer):
    x = ones(requires_grad=True)
    hidden = x.clone()
    hidden += layer(hidden)
    hidden.sum().backward()
    assert x.grad.tolist() == [[9] * 8]


def loss(module, weights, x):
    return func.functional_call(module, weights, x).float().square().mean()


def twice_backward(module, weights, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(module, weights, x), x, create_graph=True)
    return torch.autograd.grad(gradient.float().square().sum(), list(weights.values()))


TRANSFORMS = {
    "grad": lambda m, w, x: func.grad(loss, (1, 2))(m, w, x),
    "per-sample grad": lambda m, w, x: func.vmap(func.grad(loss, 1), (None, None, 0))(m, w, x),
    "ensemble": lambda m, w, x: func.vmap(func.functional_call, (None, 0, None))(
        m, {name: torch.stack((value, -value)) for name, value in w.items()}, x
    ),
    "jacrev": lambda m, w, x: func.jacrev(m)(x[0]),
    "jacfwd": lambda m, w, x: func.jacfwd(m)(x[0]),
    "jvp of weights": lambda m, w, x: func.jvp(lambda w: func.functional_call(m, w, x), (w,), (w,)),
    "hessian": lambda m, w, x: func.hessian(loss, 2)(m, w, x[0]),
    "double backward": twice_backward,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("family", ["llama", "gemma", "phi3"])
def test_transforms_give_pytorch_s_values(transform, family):
    mlp, x = tiny(family).get_submodule(MLP), randn(3, 64)
    exact = copy.deepcopy(mlp).double()
    solgemm.patch(mlp, force=True)
    with recorded_calls() as calls:
        actual = TRANSFORMS[transform](mlp, dict(mlp.named_parameters()), x)
    expected = TRANSFORMS[transform](exact, dict(exact.named_parameters()), x.double())
    assert calls.total() == 2
    for pair in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
        assert relative_error(*pair) < 5e-3


def test_the_flop_counter_counts_the_same():
    def flops(model):
        with FlopCounterMode(display=False) as counter:
            model(TOKENS).logits.sum().backward()
        return counter.get_total_flops()

    model = tiny(attn_implementation="eager")
    expected = flops(model)
    solgemm.patch(model, force=True)
    assert flops(model) == expected


@pytest.mark.parametrize(("family", "gate"), [("llama", "swiglu"), ("gemma", "geglu")])
def test_a_patched_model_compiles_whole(device, family, gate):
    # Under tracing, transformers passes SDPA a mask, and so gets a kernel that rounds differently.
    model, graphs = tiny(family, attn_implementation="eager").to(device), []
    solgemm.patch(model, force=True)
    compiled = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert torch.equal(logits(compiled), logits(model))
    assert f"solgemm.{gate}" in graphs[0].code
    assert "solgemm.linear" in graphs[0].code


def test_layers_compiled_one_by_one_share_a_graph():
    model, graphs = tiny("gemma", num_hidden_layers=3), []
    solgemm.patch(model, force=True)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    for block in model.model.layers:
        block.mlp.compile(fullgraph=True, backend=backend)
    logits(model)
    assert len(graphs) == 1


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_library(strict):
    mlp, x = tiny().get_submodule(MLP), randn(3, 64)
    solgemm.patch(mlp, force=True)
    rows = torch.export.Dim("rows")
    program = torch.export.export(mlp, (x,), dynamic_shapes=({0: rows},), strict=strict)
    called = [str(node.target) for node in program.graph.nodes if node.op == "call_function"]
    assert called == ["solgemm.swiglu.default", "solgemm.linear.default"]
    x = randn(7, 64)
    assert torch.equal(program.module()(x), mlp(x))


@pytest.mark.parametrize("convert", [torchscript("script"), torch.fx.symbolic_trace])
def test_converters_that_read_the_code_get_the_original_s(convert):
    mlp, x = tiny(hidden_act="swish").get_submodule(MLP), randn(3, 64)
    expected = mlp(x)
    solgemm.patch(mlp, force=True)
    assert torch.equal(convert(mlp)(x), expected)


def test_float32_weights_are_served_under_autocast_only(device):
    model = tiny(dtype=torch.float32).to(device)
    reference, tokens = copy.deepcopy(model), TOKENS.to(device)
    patch = solgemm.patch(model, force=True)
    assert (len(patch.changed), patch.served) == (9, 0)
    assert "82.3% more (float32) under autocast" in str(patch)
    assert library_calls(model) == {}
    assert torch.equal(logits(model), logits(reference))

    with torch.autocast(device, torch.float16):
        assert library_calls(model) == {"linear": 6, "swiglu": 1}
    with torch.autocast(device, torch.float16):  # anew, as it keeps casts made without gradients
        losses = [each(tokens, labels=tokens).loss for each in (model, reference)]
    sum(losses).backward()
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert actual.grad.dtype is torch.float32
        assert relative_error(actual.grad, expected.grad) < 1e-2


def test_float32_weights_need_no_force_where_their_casts_have_a_tuned_kernel(cuda):
    layer = torch.nn.Linear(256, 512, device=cuda)
    assert bool(solgemm.patch(layer).changed) == solgemm.supports(layer.weight.bfloat16())


def test_falcon_s_bias_still_promotes_the_result_under_autocast():
    model = tiny("falcon", torch.float32, head_dim=None, bias=True)
    layer, x = model.transformer.h[0].mlp.dense_h_to_4h, torch.randn(3, 64)
    torch.nn.init.normal_(layer.bias)
    with torch.autocast("cpu"):
        expected = layer(x)
        solgemm.patch(model, force=True)
        with recorded_calls() as calls:
            actual = layer(x)
    assert (calls, actual.dtype) == ({"linear": 1}, expected.dtype)
    assert relative_error(actual, expected) < 5e-3
