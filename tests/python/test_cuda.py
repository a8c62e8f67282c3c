"""Streams, graphs, threads and devices."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import assert_rounds_from, exact_linear, randn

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


@pytest.mark.parametrize("function", [solgemm.linear, solgemm.swiglu])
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


def test_patch_takes_a_layer_only_if_a_tuned_kernel_serves_it(cuda):
    layers = torch.nn.ModuleDict(
        {"aligned": torch.nn.Linear(256, 512), "odd": torch.nn.Linear(255, 512)}
    ).to(cuda, torch.float16)
    tuned = torch.ops.solgemm._kernel_name(layers["aligned"].weight) != "portable"
    patch = solgemm.patch(layers)
    assert patch.changed == ({"aligned": "linear"} if tuned else {})
    assert "portable" in patch.left["odd"]
