"""The operators under autocast, torch.compile, export and PyTorch's own checks."""

import pytest
import torch
from reference import CALLS, leaves, randn
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import solgemm

K, N = 64, 48
OPERATORS = torch.ops.solgemm


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("linear", [(2, 5, K), (N, K), (N,)], {}),
        ("linear", [(5, K), (K,)], {"out_dtype": torch.float32}),
        ("swiglu", [(2, 5, K), (2 * N, K)], {"constant_weights": True}),
        ("geglu", [(5, K), (N, K), (N, K)], {"approximate": "tanh"}),
    ],
)
def test_opcheck(device, name, shapes, options):
    operator = getattr(OPERATORS, name).default
    results = torch.library.opcheck(operator, leaves(shapes, device=device), options)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("call", ["bias", "split swiglu"])
def test_the_operators_by_name(device, call):
    function, _, shapes = CALLS[call]
    operator = getattr(OPERATORS, function.__name__).default
    tensors = [randn(*shape, device=device) for shape in shapes]
    compiled = torch.compile(lambda *args: operator(*args), fullgraph=True, backend="aot_eager")
    for form in (operator, compiled):
        assert torch.equal(form(*tensors), function(*tensors))
        assert torch.equal(form(*tensors[:2]), function(*tensors[:2]))
    with torch.autocast(device, torch.float16):
        assert torch.equal(operator(*(tensor.float() for tensor in tensors)), function(*tensors))


def test_opcheck_of_out(device):
    tensors = [randn(*shape, device=device) for shape in ((5, K), (N, K), (N,), (5, N))]
    results = torch.library.opcheck(OPERATORS._linear_out.default, tensors)
    assert set(results.values()) == {"SUCCESS"}
    OPERATORS._linear_out(*tensors)
    assert torch.equal(tensors[-1], solgemm.linear(*tensors[:-1]))


@pytest.mark.parametrize("call", ["bias", "split swiglu", "merged geglu"])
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


def promises_in_compiled_graph(function, *tensors):
    promises = []

    def record(graph, _):
        nodes = graph.graph.find_nodes(op="call_function", target=OPERATORS._product.default)
        promises.extend(node.kwargs.get("constant_weights", False) for node in nodes)
        return graph

    torch.compile(function, fullgraph=True, backend=aot_autograd(fw_compiler=record))(*tensors)
    return promises


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("prepare", "kept"),
    [
        (lambda weight: weight, True),
        (lambda weight: weight.chunk(2)[1][:8], True),
        (lambda weight: weight.float().bfloat16(), False),
        (lambda weight: (weight * 2)[:8], False),
        (lambda weight: weight.mul_(2), False),
    ],
    ids=["input", "view", "cast", "view of a result", "updated"],
)
def test_compiling_keeps_constant_weights_unless_the_graph_writes_them(mode, prepare, kept):
    def function(x, weight):
        weight = prepare(weight)
        return [f(x, weight, constant_weights=True) for f in (solgemm.linear, solgemm.geglu)]

    x, weight = randn(5, K, dtype=torch.bfloat16), randn(N, K, dtype=torch.bfloat16)
    with mode():
        assert promises_in_compiled_graph(function, x, weight) == [kept, kept]


def test_compiling_keeps_constant_weights_for_packed_ones_but_not_in_training():
    def function(x, weight):
        return solgemm.swiglu(x, weight, constant_weights=True)

    x, weight = randn(5, K, dtype=torch.bfloat16), randn(N, K, dtype=torch.bfloat16)
    assert promises_in_compiled_graph(function, x, solgemm.pack(weight)) == [True]
    assert promises_in_compiled_graph(function, x, weight.requires_grad_()) == [False]


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("call", ["fp32", "split swiglu", "merged geglu"])
def test_an_exported_program_calls_the_operator(call, strict):
    function, _, shapes = CALLS[call]
    tensors = tuple(randn(*shape) for shape in shapes)
    program = torch.export.export(Calls(function), tensors, strict=strict)
    (node,) = (node for node in program.graph.nodes if node.op == "call_function")
    assert node.target.namespace == "solgemm"
    assert torch.equal(program.module()(*tensors), function(*tensors))


@pytest.mark.parametrize("call", CALLS)
def test_fake_and_meta_tensors_get_the_results_form(call):
    function, _, shapes = CALLS[call]
    tensors = [randn(*shape) for shape in shapes]
    real = function(*tensors)
    with FakeTensorMode() as mode:
        fake = function(*map(mode.from_tensor, tensors))
    for result in (fake, function(*(tensor.to("meta") for tensor in tensors))):
        assert (result.shape, result.stride(), result.dtype) == (
            real.shape,
            real.stride(),
            real.dtype,
        )


@pytest.mark.parametrize("call", CALLS)
def test_the_flop_counter_counts_what_pytorch_would_do(call):
    function, _, shapes = CALLS[call]
    tensors = leaves(shapes)
    x, *weights = tensors if "glu" in call else tensors[:2]
    forward = 2 * x.numel() // K * sum(weight.numel() for weight in weights)
    with FlopCounterMode(display=False) as counter:
        with torch.no_grad():
            function(*tensors)
        assert counter.get_total_flops() == forward
        function(*tensors).sum().backward()
    assert counter.get_total_flops() == 4 * forward


def test_the_flop_counter_counts_out_and_packed_weights():
    x, weight, out = (randn(*shape, dtype=torch.bfloat16) for shape in ((5, K), (N, K), (5, N)))
    packed = solgemm.pack(weight)
    with FlopCounterMode(display=False) as counter:
        solgemm.linear(x, weight, out=out)
        solgemm.linear(x, packed)
    assert counter.get_total_flops() == 2 * (2 * 5 * N * K)
