"""The operators under autograd, autocast, torch.compile and PyTorch's own checks."""

import pytest
import torch
from reference import exact_linear, exact_swiglu, randn, relative_error
from torch._dynamo.testing import CompileCounterWithBackend

import solgemm

K, N = 64, 48
CALLS = {
    "linear": (solgemm.linear, exact_linear, [(2, 5, K), (N, K)]),
    "bias": (solgemm.linear, exact_linear, [(5, K), (N, K), (N,)]),
    "one bias": (solgemm.linear, exact_linear, [(K,), (N, K), ()]),
    "vector weight": (solgemm.linear, exact_linear, [(5, K), (K,)]),
    "merged swiglu": (solgemm.swiglu, exact_swiglu, [(2, 5, K), (2 * N, K)]),
    "split swiglu": (solgemm.swiglu, exact_swiglu, [(5, K), (N, K), (N, K)]),
}


def leaves(shapes, **options):
    return [(randn(*shape, **options) / 2).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("call", CALLS)
def test_opcheck(device, call):
    function, _, shapes = CALLS[call]
    tensors, name = leaves(shapes, device=device), function.__name__
    results = torch.library.opcheck(getattr(torch.ops.solgemm, name).default, tensors)
    for bare in (f"_{name}_inference", f"_{name}_constant"):
        operator = getattr(torch.ops.solgemm, bare).default
        results |= torch.library.opcheck(operator, [tensor.detach() for tensor in tensors])
    assert set(results.values()) == {"SUCCESS"}


def test_opcheck_of_out(device):
    tensors = [randn(*shape, device=device) for shape in ((5, K), (N, K), (N,), (5, N))]
    results = torch.library.opcheck(torch.ops.solgemm._linear_out.default, tensors)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("call", CALLS)
def test_each_argument_gets_its_gradient(device, dtype, call):
    function, exact, shapes = CALLS[call]
    tensors = leaves(shapes, device=device, dtype=dtype)
    grad = torch.rand_like(exact(*tensors)).to(dtype)
    for leaf in tensors:
        arguments = [tensor if tensor is leaf else tensor.detach() for tensor in tensors]
        (actual,) = torch.autograd.grad(function(*arguments), leaf, grad)
        (expected,) = torch.autograd.grad(exact(*arguments), leaf, grad.double())
        assert relative_error(actual, expected) < 2 * torch.finfo(dtype).eps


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


@pytest.mark.parametrize("call", ["bias", "split swiglu"])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_follows_the_region(device, dtype, call, compiled):
    function, _, shapes = CALLS[call]
    tensors = leaves(shapes, device=device, dtype=torch.float32)
    expected = function(*(tensor.to(dtype) for tensor in tensors))
    if compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    with torch.autocast(device, dtype):
        result = function(*tensors)
        with torch.no_grad():
            assert torch.equal(function(*tensors), expected)
    assert result.dtype == dtype
    assert torch.equal(result, expected)
    result.sum().backward()
    assert all(tensor.grad.dtype == torch.float32 for tensor in tensors)


@pytest.mark.parametrize("training", [False, True])
def test_one_compiled_graph_serves_every_m(device, training):
    def mlp(x, gate_up, down, bias):
        return solgemm.linear(solgemm.swiglu(x, gate_up), down, bias)

    weights = leaves([(2 * N, K), (K, N), (K,)], device=device)
    counter = CompileCounterWithBackend("aot_eager" if training else "inductor")
    compiled = torch.compile(mlp, fullgraph=True, dynamic=True, backend=counter)
    for m in (3, 17, 130):
        x = randn(m, K, device=device)
        with torch.set_grad_enabled(training):
            actual, expected = compiled(x, *weights), mlp(x, *weights)
        assert torch.equal(actual, expected)
        if training:
            gradients = (torch.autograd.grad(y.sum(), weights) for y in (actual, expected))
            torch.testing.assert_close(*gradients)
    assert counter.frame_count == 1


def test_out_compiles(device):
    x, weight, out = (randn(*shape, device=device) for shape in ((5, K), (N, K), (5, N)))
    torch.compile(solgemm.linear, fullgraph=True, backend="aot_eager")(x, weight, out=out)
    assert torch.equal(out, solgemm.linear(x, weight))
