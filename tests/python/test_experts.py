"""solgemm.experts: its results and refusals, and how PyTorch's tools see it."""

import io
import sys
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from reference import relative_error, same_bits
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.flop_counter import FlopCounterMode

import solgemm
from experts import ACTIVATIONS, exact_experts, layer, torch_experts
from solgemm._weights.tensor import is_packed

each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)
each_form = pytest.mark.parametrize("form", [torch.clone, solgemm.pack], ids=["dense", "packed"])


def in_form(form, arguments):
    x, gate_up, down, *routing = arguments
    return [x, form(gate_up), form(down), *routing]


@each_activation
def test_is_closer_to_fp64_than_pytorch(device, dtype, activation):
    arguments = layer(device, dtype, activation, tokens=70)
    exact = exact_experts(*arguments, activation)
    result = solgemm.experts(*arguments, activation)
    assert result.dtype == dtype
    assert relative_error(result, exact) < relative_error(
        torch_experts(*arguments, activation), exact
    )
    assert relative_error(result, exact) < torch.finfo(dtype).eps / 2


def test_packed_has_the_dense_bits_in_any_batch(device):
    arguments = layer(device, tokens=300)
    expected = solgemm.experts(*arguments)
    x, gate_up, down, ids, weights = in_form(solgemm.pack, arguments)
    for some in (slice(0), slice(1), slice(7, 40), slice(None)):
        for stacks in ((gate_up, down), (arguments[1], down), (gate_up, arguments[2])):
            result = solgemm.experts(x[some], *stacks, ids[some], weights[some])
            assert same_bits(result, expected[some])
    assert same_bits(solgemm.experts(x, gate_up, down, ids, weights, sm_limit=3), expected)
    assert is_packed(gate_up)


def test_any_strides_and_types(device, dtype):
    x, gate_up, down, ids, weights = layer(device, dtype)
    weights = weights[:1].to(dtype).expand_as(ids)
    expected = solgemm.experts(x, gate_up, down, ids, weights.float().contiguous())
    spaced = torch.stack((gate_up, gate_up), 1)[:, 1]
    halved = torch.cat((down, down), 2)[..., : down.shape[2]]
    for own_x in (
        x.T.contiguous().T,
        torch.cat((x[:, :1], x), 1)[:, 1:],
        torch.cat((x, x), 1)[:, :72],
    ):
        result = solgemm.experts(own_x, spaced, halved, ids.int().T.contiguous().T, weights)
        assert same_bits(result, expected)


def with_unused_slots(arguments):
    """Expert 0 and token 0 are never used, and hold NaN, as the weights of unused slots do."""
    x, gate_up, down, ids, weights = arguments
    ids[ids == 0], ids[0], ids[1, 0] = -1, len(down), 2**32 + 1
    weights[(ids < 0) | (ids >= len(down))] = x[0] = gate_up[0] = down[0] = torch.nan
    return arguments


@each_form
def test_unused_slots_add_nothing(device, form):
    arguments = with_unused_slots(layer(device))
    result = solgemm.experts(*in_form(form, arguments))
    assert not result[0].any()
    assert relative_error(result, exact_experts(*arguments)) < 0.004


@pytest.mark.parametrize(
    ("index", "spoil", "cause"),
    [
        (0, lambda x: x[None], r"x has shape \[1, 19, 72\]; expected \[19, 72\]"),
        (0, lambda x: x.half(), "x has dtype float16; expected bfloat16"),
        (0, lambda x: x.to("meta"), "x is on meta"),
        (1, lambda w: w[:, :40], r"gate_up has shape \[6, 40, 72\]; expected \[6, 80, 72\]"),
        (1, lambda w: solgemm.pack(w[:5]), r"gate_up has shape \[5, 80, 72\]"),
        (1, lambda w: w.float(), "gate_up has dtype float32"),
        (1, lambda w: w.mT.contiguous().mT, "gate_up has strides .* never copied"),
        (2, lambda w: w[0], r"down has shape \[72, 40\]; expected \[experts, "),
        (2, lambda w: solgemm.pack(w[0]), r"down has shape \[72, 40\]"),
        (2, lambda w: w[..., :36], "intermediate is 36, not a multiple of 8"),
        (2, lambda w: w.half(), "down has dtype float16; expected bfloat16"),
        (2, lambda w: w[:1].expand(1025, -1, -1), "experts is 1025"),
        (3, lambda ids: ids.short(), "ids has dtype Short; expected int32 or int64"),
        (3, lambda ids: ids[0], r"ids has shape \[3\]; expected \[tokens, top_k\]"),
        (4, lambda w: w[:, :2], r"weights has shape \[19, 2\]; expected \[19, 3\]"),
        (4, lambda w: w.double(), "weights has dtype float64"),
        (4, lambda w: None, "weights"),
        (5, lambda name: "swish", "activation is 'swish'; expected one of 'silu'"),
    ],
)
def test_a_bad_argument_is_named(device, index, spoil, cause):
    arguments = [*layer(device), "silu"]
    arguments[index] = spoil(arguments[index])
    with pytest.raises(RuntimeError, match=cause):
        solgemm.experts(*arguments)


def gradients(function, arguments, wanted=(0, 1, 2, 4), **options):
    arguments = [t.detach().requires_grad_(i in wanted) for i, t in enumerate(arguments)]
    result = function(*arguments, **options)
    slope = torch.arange(result.numel(), device=result.device).view_as(result) % 7 - 3
    return torch.autograd.grad((result * slope).sum(), [arguments[i] for i in wanted])


def in_fp64(arguments):
    return [t.double() if t.is_floating_point() else t for t in arguments]


@each_activation
def test_gradients(device, dtype, activation):
    arguments = with_unused_slots(layer(device, dtype, activation))
    exact = gradients(torch_experts, in_fp64(arguments), activation=activation)
    found = gradients(solgemm.experts, arguments, activation=activation)
    for own, expected in zip(found, exact, strict=True):
        assert relative_error(own, expected) < torch.finfo(dtype).eps
    for index, own in zip((0, 1, 2, 4), found, strict=True):
        (alone,) = gradients(solgemm.experts, arguments, (index,), activation=activation)
        assert same_bits(alone, own)


def test_gradients_pass_through_packed_experts(device):
    arguments = layer(device)
    packed = gradients(solgemm.experts, in_form(solgemm.pack, arguments), (0, 4))
    assert all(map(same_bits, packed, gradients(solgemm.experts, arguments, (0, 4))))


@each_form
@pytest.mark.parametrize("tokens", [19, 3000])
def test_training_keeps_the_bits_and_repeats_no_product(device, form, tokens):
    arguments = with_unused_slots(layer(device, tokens=tokens))
    x, *others = in_form(form, arguments)
    expected = solgemm.experts(x, *others)
    result = solgemm.experts(x.requires_grad_(), *others)
    assert same_bits(result, expected)
    with mock.patch.object(F, "grouped_mm", wraps=F.grouped_mm) as product:
        (found,) = torch.autograd.grad(result, x, expected)
    assert product.call_count == 2
    x, *others = in_fp64([x, *arguments[1:]])
    (exact,) = torch.autograd.grad(torch_experts(x, *others), x, expected.double())
    assert relative_error(found, exact) < torch.finfo(found.dtype).eps


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a caller holds its arguments")
@pytest.mark.parametrize("retain_graph", [False, True])
def test_gate_and_up_are_freed_before_the_largest_gradient(device, retain_graph):
    x, gate_up, *others = layer(device)
    result = solgemm.experts(x, gate_up.requires_grad_(), *others)
    kept = StorageWeakRef(result.grad_fn.saved_tensors[-1].untyped_storage())
    own_product, is_freed = F.grouped_mm, []

    def product(*arguments, **options):
        is_freed.append(kept.expired())
        return own_product(*arguments, **options)

    with mock.patch.object(F, "grouped_mm", product):
        torch.autograd.grad(result, gate_up, x, retain_graph=retain_graph)
    assert is_freed == [False, not retain_graph]


def test_a_second_derivative_passes_through_gate_and_up(device):
    def curvature(function, x, *others):
        result = function(x.requires_grad_(), *others)
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    arguments = layer(device, torch.float16)
    exact = curvature(torch_experts, *in_fp64(arguments))
    assert relative_error(curvature(solgemm.experts, *arguments), exact) < 0.005


def test_gradients_of_no_tokens(device):
    assert not any(each.any() for each in gradients(solgemm.experts, layer(device, tokens=0)))


def test_second_derivatives_and_torch_func(device):
    def curvature(function, x, *others):
        slope = torch.func.grad(lambda own: function(own, *others).sum())
        return torch.func.grad(lambda own: slope(own).square().sum())(x)

    arguments = layer(device, torch.float16)
    arguments[3][::2, 0] = -1
    exact = curvature(torch_experts, *in_fp64(arguments))
    assert relative_error(curvature(solgemm.experts, *arguments), exact) < 0.005


def test_forward_mode_is_refused_and_not_dropped():
    x, *others = layer()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode"):
        solgemm.experts(forward_ad.make_dual(x, x), *others)


def test_autocast_leaves_the_routing_weights_in_fp32(device):
    x, gate_up, down, *routing = layer(device)
    with torch.autocast(device, torch.bfloat16):
        result = solgemm.experts(x.float(), gate_up.float(), solgemm.pack(down), *routing)
    assert same_bits(result, solgemm.experts(x, gate_up, down, *routing))


@each_form
def test_counts_flops(form):
    arguments = in_form(form, layer())
    with FlopCounterMode(display=False) as counter:
        solgemm.experts(*arguments)
    assert counter.get_total_flops() == 2 * 19 * 3 * (3 * 72 * 40)


@each_form
def test_compiles_whole_for_any_number_of_tokens(device, form):
    compiled = torch.compile(solgemm.experts, fullgraph=True)
    x, gate_up, down, ids, weights = in_form(form, layer(device))
    for tokens in (19, 7, 4):
        arguments = x[:tokens], gate_up, down, ids[:tokens], weights[:tokens], "gelu"
        assert same_bits(compiled(*arguments), solgemm.experts(*arguments))
    assert is_packed(down) == (form is solgemm.pack)


def test_compiled_gradients(device, dtype):
    compiled = torch.compile(solgemm.experts, fullgraph=True, backend="aot_eager")
    arguments, wanted = layer(device, dtype), (0, 1, 2, 4)
    if dtype is torch.bfloat16:
        arguments, wanted = in_form(solgemm.pack, arguments), (0, 4)
    eager = gradients(solgemm.experts, arguments, wanted)
    assert all(map(same_bits, gradients(compiled, arguments, wanted), eager))


@each_form
def test_exports_and_loads(form):
    class Block(torch.nn.Module):
        def __init__(self, *stacks):
            super().__init__()
            self.gate_up, self.down = (torch.nn.Parameter(each, False) for each in stacks)

        def forward(self, x, ids, weights):
            return solgemm.experts(x, self.gate_up, self.down, ids, weights)

    x, *stacks, ids, weights = arguments = in_form(form, layer())
    expected, file = solgemm.experts(*arguments), io.BytesIO()
    torch.export.save(torch.export.export(Block(*stacks), (x, ids, weights)), file)
    assert same_bits(torch.export.load(file).module()(x, ids, weights), expected)


@each_form
@pytest.mark.parametrize("tokens", [1, 600])
def test_a_cuda_graph_follows_new_routes_and_new_experts(cuda, form, tokens):
    sizes = (6, 3, 264, 392)
    arguments = in_form(form, layer(cuda, tokens=tokens, sizes=sizes))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = solgemm.experts(*arguments)
    for favourites in (6, 1, 2):
        new = layer(cuda, tokens=tokens, sizes=sizes)
        new[3] %= favourites
        new[2][0, :, ::2] = 0  # more exceptions than the expert has room for
        for index in (0, 1, 3, 4):
            arguments[index].copy_(new[index])
        for expert in range(favourites):
            arguments[2][expert] = new[2][expert]
        graph.replay()
        assert same_bits(result, solgemm.experts(*new))


def test_never_waits_for_the_gpu(cuda):
    arguments = in_form(solgemm.pack, layer(cuda))
    solgemm.experts(*arguments)
    torch.cuda._sleep(1_000_000_000)
    solgemm.experts(*arguments)
    assert not torch.cuda.current_stream().query()
