"""Streams, graphs, threads and devices."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import assert_rounds_from, each_product, exact_linear, randn
from torch.profiler import ProfilerActivity, profile

import solgemm


@pytest.fixture
def x(cuda):
    return randn(16, 256, device=cuda)


@pytest.fixture
def weight(cuda):
    return randn(512, 256, device=cuda)


def test_runs_on_the_current_stream(x, weight):
    expected, late = solgemm.linear(x, weight), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        late.copy_(x)
        result = solgemm.linear(late, weight)
    torch.cuda.synchronize()
    assert torch.equal(result, expected)


@pytest.mark.parametrize("function", [solgemm.linear, solgemm.swiglu, solgemm.geglu])
def test_a_graph_replays_with_new_values(x, weight, function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(x, weight)
    x.normal_()
    graph.replay()
    assert torch.equal(result, function(x, weight))


def test_a_chain_with_constant_weights_waits_for_each_input(x, weight):
    gate_up, down = weight / 16, randn(256, 256, device=x.device) / 16

    def chain(**options):
        hidden = x
        for _ in range(50):
            hidden = solgemm.swiglu(hidden, gate_up, **options)
            hidden = torch.tanh(solgemm.linear(hidden, down, **options) + x)
        return hidden

    expected, graph = chain(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = chain(constant_weights=True)
    graph.replay()
    assert torch.equal(replayed, expected)
    assert torch.equal(chain(constant_weights=True), expected)


def test_a_thread_that_has_never_used_cuda(x, weight):
    out = x.new_empty(16, 512)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(solgemm.linear, x, weight, out=out).result()
    assert_rounds_from(out, exact_linear(x, weight))


def test_runs_on_the_tensors_device(x, weight):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, weight = x.to("cuda:1"), weight.to("cuda:1")
    assert_rounds_from(solgemm.linear(x, weight), exact_linear(x, weight))
    assert torch.cuda.current_device() == 0


def test_mixed_devices_are_named(x, weight):
    with pytest.raises(RuntimeError, match="x is on cpu; expected cuda:0, as weight"):
        solgemm.linear(x.cpu(), weight)


def test_a_call_allocates_only_its_result(x, weight):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = solgemm.linear(x, weight[::2])
    assert torch.cuda.max_memory_allocated() - before < result.nbytes + 512


@each_product
@pytest.mark.parametrize("form", ["inference", "misaligned x", "training", "packed"])
def test_a_call_runs_the_tuned_kernel(x, weight, tuned_kernel, function, form):
    x, weight, expected = x.bfloat16(), weight.bfloat16(), tuned_kernel
    if form == "misaligned x":
        x = torch.cat((x, x), dim=1)[:, 1:257]
    elif form == "packed":
        weight, expected = solgemm.pack(weight), "hopper" if tuned_kernel == "hopper" else None
    x.requires_grad_(form == "training")
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        function(x, weight)
        torch.cuda.synchronize()
    events = [event for event in profiler.events() if event.device_type.name == "CUDA"]
    (kernel,) = (event.name for event in events if "solgemm" in event.name)
    assert (expected or "portable") in kernel
    assert solgemm.supports(weight) == (expected is not None)


def test_supports_no_weight_that_the_tuned_kernel_cannot_read(weight):
    for other in (weight[:, 1:9], weight.T, weight.float(), weight[None, None], weight.to_sparse()):
        assert solgemm.supports(other) is False


@pytest.mark.parametrize(("k", "loses"), [(16, True), (32, False), (1368, True), (4104, False)])
def test_layers_that_lose_to_cublas_are_left_alone(cuda, tuned_kernel, k, loses):
    if tuned_kernel != "hopper":
        pytest.skip("only Hopper's losses are measured")
    layer = torch.nn.Linear(k, 64, device=cuda, dtype=torch.bfloat16)
    assert solgemm.supports(layer.weight) == (not loses)
    assert solgemm.supports(solgemm.pack(layer.weight.detach())) == (not loses)
    patched = solgemm.patch(layer)
    assert ("PyTorch is faster on rows of its length" in str(patched)) == loses
    patched.undo()
    assert solgemm.patch(layer, force=True).changed


def test_supports_a_subclass_of_parameter(weight, tuned_kernel):
    class Loadable(torch.nn.Parameter):
        pass

    assert solgemm.supports(Loadable(weight)) == (tuned_kernel is not None)


def test_autocast_casts_a_parameter_once_in_a_region(x, weight):
    parameter = weight.float().requires_grad_()
    with torch.autocast("cuda", torch.float16), torch.no_grad():
        assert torch.equal(solgemm.linear(x, parameter), solgemm.linear(x, weight))
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        solgemm.linear(x, parameter)
        assert torch.cuda.max_memory_allocated() - before < weight.nbytes


def test_patch_takes_a_layer_only_if_a_tuned_kernel_serves_it(cuda, tuned_kernel):
    layers = torch.nn.ModuleDict(
        {"aligned": torch.nn.Linear(256, 512), "odd": torch.nn.Linear(255, 512)}
    ).to(cuda, torch.float16)
    patch = solgemm.patch(layers)
    assert patch.changed == ({"aligned": "linear"} if tuned_kernel else {})
    assert "portable" in patch.left["odd"]
