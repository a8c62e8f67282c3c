"""Every way to differentiate the functions gives PyTorch's values."""

import weakref
from functools import partial

import pytest
import torch
from reference import CALLS, GATES, TRACERS, leaves, randn, relative_error, torch_gated
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import solgemm

K, N = 64, 48


def energy(function, scale=1):
    """A scalar with second derivatives. `scale` keeps them clear of fp16's subnormals."""
    return lambda *tensors: (function(*tensors).double() * scale).square().mean()


def direction(tensor):
    return (torch.arange(tensor.numel()) % 5 - 1.5).view(tensor.shape).to(tensor) / 4


def jvp(function):
    return lambda t: func.jvp(function, (t,), (direction(t),))[1]


def dual(function):
    def tangent(tensor):
        with forward_ad.dual_level():
            result = function(forward_ad.make_dual(tensor, direction(tensor)))
            return forward_ad.unpack_dual(result).tangent

    return tangent


def backward(function):
    def gradient(tensor):
        tensor = tensor if tensor.requires_grad else tensor.requires_grad_()
        return torch.autograd.grad(function(tensor), tensor, create_graph=True)[0]

    return gradient


def batch(tensor):
    return torch.stack((tensor, direction(tensor), -tensor), dim=-1)


def batched_backward(function, tensor):
    result = function(tensor.requires_grad_())
    grads = batch(direction(result)).movedim(-1, 0)
    return torch.autograd.grad(result, tensor, grads, is_grads_batched=True)[0]


def few(function):
    """The function of three numbers that scale its argument, so that jacobians stay small."""
    return lambda tensor: lambda scales: function((batch(tensor) * scales).sum(-1)).flatten()[:4]


def jacobian(transform):
    return lambda f, t: transform(few(f)(t))(t.new_tensor([1.0, 0.5, 0.25]))


# Each takes a function of one tensor, and the tensor.
MODES = {
    "jvp": lambda f, t: jvp(f)(t),
    "jvp without grad mode": lambda f, t: torch.no_grad()(jvp(f))(t),
    "forward_ad": lambda f, t: dual(f)(t),
    "grad": lambda f, t: func.grad(energy(f))(t),
    "vmap": lambda f, t: func.vmap(f, in_dims=-1)(batch(t)),
    "vmap of grad": lambda f, t: func.vmap(func.grad(energy(f)), in_dims=-1)(batch(t)),
    "grad of vmap": lambda f, t: func.grad(energy(func.vmap(f, in_dims=-1)))(batch(t)),
    "backward of vmap": lambda f, t: backward(energy(func.vmap(f, in_dims=-1)))(batch(t)),
    "jvp of jvp": lambda f, t: jvp(jvp(energy(f)))(t),
    "jvp of grad": lambda f, t: jvp(func.grad(energy(f)))(t),
    "grad of jvp": lambda f, t: func.grad(energy(jvp(f)))(t) + t,
    "grad of grad": lambda f, t: func.grad(energy(func.grad(energy(f, 8))))(t),
    "double backward": lambda f, t: backward(energy(backward(energy(f, 8))))(t),
    "forward_ad of backward": lambda f, t: dual(backward(energy(f)))(t.requires_grad_()),
    "batched backward": batched_backward,
    "jacrev": jacobian(func.jacrev),
    "jacfwd": jacobian(func.jacfwd),
    "hessian": jacobian(lambda f: func.hessian(energy(f))),
    "functionalize": lambda f, t: func.functionalize(f)(t),
    "checkpoint": lambda f, t: backward(lambda t: checkpoint(energy(f), t, use_reentrant=False))(t),
}


def of_argument(function, tensors, index):
    return lambda tensor: function(*tensors[:index], tensor, *tensors[index + 1 :])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("call", CALLS)
def test_each_mode_for_each_argument(call, mode):
    function, reference, shapes = CALLS[call]
    tensors = [randn(*shape) / 2 for shape in shapes]
    exact = [tensor.double() for tensor in tensors]
    for index, tensor in enumerate(tensors):
        actual = MODES[mode](of_argument(function, tensors, index), tensor.clone())
        expected = MODES[mode](of_argument(reference, exact, index), tensor.double())
        assert actual.shape == expected.shape
        assert relative_error(actual, expected) < 8 * torch.finfo(torch.float16).eps


@pytest.mark.parametrize("call", CALLS)
def test_each_argument_gets_its_gradient(device, dtype, call):
    function, reference, shapes = CALLS[call]
    tensors = leaves(shapes, device=device, dtype=dtype)
    grad = torch.rand_like(function(*tensors))
    for wanted in (*([leaf] for leaf in tensors), tensors):
        arguments = [t if any(t is leaf for leaf in wanted) else t.detach() for t in tensors]
        exact = reference(*(tensor.double() for tensor in arguments))
        actual = torch.autograd.grad(function(*arguments), wanted, grad)
        expected = torch.autograd.grad(exact, wanted, grad.double())
        assert max(map(relative_error, actual, expected)) < 2 * torch.finfo(dtype).eps


@pytest.mark.parametrize("call", CALLS)
def test_tangents_of_all_arguments_add_up(device, call):
    function, reference, shapes = CALLS[call]
    tensors = tuple(randn(*shape, device=device) / 2 for shape in shapes)
    exact = tuple(tensor.double() for tensor in tensors)
    result, actual = func.jvp(function, tensors, tuple(map(direction, tensors)))
    _, expected = func.jvp(reference, exact, tuple(map(direction, exact)))
    assert torch.equal(result, function(*tensors))
    assert actual.dtype == result.dtype
    assert relative_error(actual, expected) < 2 * torch.finfo(torch.float16).eps


@pytest.mark.parametrize("call", CALLS)
def test_training_keeps_inferences_bits(device, dtype, call):
    function, _, shapes = CALLS[call]
    tensors = leaves(shapes, device=device, dtype=dtype)
    assert torch.equal(function(*tensors), function(*(tensor.detach() for tensor in tensors)))


@pytest.mark.parametrize("transform", [jvp, dual, lambda f: func.grad(lambda x: f(x).sum())])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_transform_inside_a_compiled_function(transform, backend):
    x, weight = randn(5, K), randn(2 * N, K)
    function = transform(lambda x: solgemm.swiglu(x, weight))
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    assert relative_error(compiled(x), function(x)) < 2 * torch.finfo(x.dtype).eps


def test_compiled_autograd():
    tensors = leaves([(5, K), (2 * N, K)])
    expected = torch.autograd.grad(solgemm.swiglu(*tensors).sum(), tensors)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda y: y.backward(), backend="aot_eager")(solgemm.swiglu(*tensors).sum())
    errors = map(relative_error, (tensor.grad for tensor in tensors), expected)
    assert max(errors) < 2 * torch.finfo(torch.float16).eps


@pytest.mark.filterwarnings("ignore:.*jit.trace:DeprecationWarning")
@pytest.mark.parametrize("trace", TRACERS)
@pytest.mark.parametrize("call", ["bias", "fp32", "split swiglu", "merged geglu"])
def test_a_graph_traced_without_gradients_has_them(trace, call):
    function, _, shapes = CALLS[call]
    x, *weights = (randn(*shape) for shape in shapes)
    with torch.no_grad():
        traced = trace(lambda x: function(x, *weights), x)
    x = torch.randn_like(x, requires_grad=True)
    results = traced(x), function(x, *weights)
    assert torch.equal(*results)
    assert torch.equal(*(torch.autograd.grad(y.sum() + x.sum(), x)[0] for y in results))


@pytest.mark.parametrize(
    ("call", "trained", "kept", "others"),
    [
        ("bias", 0, [1], 0),
        ("bias", 1, [0], 0),
        ("bias", 2, [], 0),
        ("split swiglu", 0, [1, 2], 2),
        ("split swiglu", 1, [0], 2),
        ("split swiglu", 2, [0], 1),
    ],
)
def test_only_what_backward_needs_is_saved(call, trained, kept, others):
    function, _, shapes = CALLS[call]
    tensors, saved = [randn(*shape) for shape in shapes], []
    tensors[trained].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()), id):
        function(*tensors)
    assert [index for index, tensor in enumerate(tensors) if tensor.data_ptr() in saved] == kept
    assert len(saved) == len(kept) + others


@pytest.mark.parametrize(("function", "rows"), [(solgemm.linear, K), (solgemm.swiglu, 2 * K)])
def test_a_frozen_layer_keeps_no_input(function, rows):
    x, weight = leaves([(5, K)])[0], randn(rows, K)
    hidden = x.clone()
    result, input_alive = function(hidden, weight), weakref.ref(hidden)
    hidden += result
    del hidden
    assert input_alive() is None
    actual = torch.autograd.grad(result.sum(), x)[0]
    assert torch.equal(actual, torch.autograd.grad(function(x, weight).sum(), x)[0])


def test_a_retained_graph_runs_backward_again():
    tensors = leaves([(5, K), (2 * N, K)])
    loss = solgemm.swiglu(*tensors).sum()
    first = torch.autograd.grad(loss, tensors, retain_graph=True)
    assert all(map(torch.equal, first, torch.autograd.grad(loss, tensors)))


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("shapes", [[(2048, 512)], [(1024, 512)] * 2], ids=["merged", "split"])
def test_backward_holds_no_more_memory_than_pytorchs(cuda, gate, shapes):
    function, activation = GATES[gate]
    tensors, grad = leaves([(2048, 512), *shapes], device=cuda), randn(2048, 1024, device=cuda)

    def peak(function):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        # Autograd's own thread may free the last call's tensors late, which lowers this one's peak.
        with torch.autograd.set_multithreading_enabled(False):
            torch.autograd.grad(function(*tensors), tensors, grad)
        return torch.cuda.max_memory_allocated() - before

    reference = partial(torch_gated, activation)
    peak(reference)  # cuBLAS allocates its workspaces once
    assert peak(function) <= peak(reference)


@pytest.mark.parametrize("function", [solgemm.linear, solgemm.swiglu])
def test_an_empty_batch_gives_zero_gradients(device, function):
    x, weight = leaves([(0, 3, K), (N, K)], device=device)
    function(x, weight).sum().backward()
    assert x.grad.shape == x.shape
    assert torch.equal(weight.grad, torch.zeros_like(weight))


def test_vmap_keeps_gradients():
    x, weight = leaves([(3, K)])[0], randn(N, K)
    mapped = torch.vmap(lambda row: solgemm.linear(row, weight))(x)
    assert torch.equal(mapped, solgemm.linear(x, weight))
    assert mapped.requires_grad


def test_out_refuses_a_tangent():
    with pytest.raises(RuntimeError, match="out is given, but an argument requires a gradient"):
        dual(lambda x: solgemm.linear(x, randn(N, K), out=randn(5, N)))(randn(5, K))
