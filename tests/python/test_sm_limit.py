import json
import math
import os
from functools import partial

import pytest
import torch
from reference import CALLS, each_product, randn, run_python, same_bits
from torch.profiler import ProfilerActivity, profile

import solgemm
from solgemm._ops import launch

LIMITS = (1, 7, 64, 124)
bf16 = partial(randn, dtype=torch.bfloat16)


@pytest.fixture
def limits(monkeypatch):
    """The limit of each call that reaches the binding."""
    seen = []

    def record(gemm, x, weight, out, third, options, *rest):
        seen.append(options % launch._GATED // launch._SM_LIMIT_UNIT)
        return gemm(x, weight, out, third, options, *rest)

    for name in ("_gemm", "_gemm_keeping"):
        monkeypatch.setattr(launch, name, partial(record, getattr(launch, name)))
    return seen


class Limited(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors, sm_limit=7)


def compiled(function, *tensors):
    return torch.compile(function, fullgraph=True, backend="aot_eager")(*tensors)


def under_autocast(function, x, *rest):
    with torch.autocast("cpu", x.dtype):
        return function(x.float(), *rest)


def trained(function, x, *rest):
    result = function(x.requires_grad_(), *rest)
    result.sum().backward()
    return result.detach()


WAYS = {
    "eager": lambda f, *tensors: f(*tensors),
    "packed": lambda f, x, weight, *rest: f(x, solgemm.pack(weight), *rest),
    "training": trained,
    "packed training": lambda f, x, weight, *rest: trained(f, x, solgemm.pack(weight), *rest),
    "autocast": under_autocast,
    "vmap": lambda f, x, *rest: torch.vmap(lambda row: f(row, *rest))(x),
    "compiled": compiled,
    "compiled training": lambda f, *tensors: trained(partial(compiled, f), *tensors),
    "exported": lambda f, *tensors: torch.export.export(f, tensors).module()(*tensors),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("call", ["bias", "merged swiglu", "merged geglu tanh"])
def test_the_limit_reaches_the_library(limits, call, way):
    function, _, shapes = CALLS[call]
    tensors = [bf16(*shape) for shape in shapes]
    expected = function(*tensors)
    assert same_bits(WAYS[way](Limited(function), *tensors), expected)
    assert limits == [0, 7]


def test_out_and_a_limit_that_changes_compile(limits):
    x, weight, out = bf16(5, 64), bf16(48, 64), bf16(5, 48)
    compiled = torch.compile(solgemm.linear, fullgraph=True, backend="aot_eager")
    for function in (solgemm.linear, compiled):
        for limit in LIMITS[:3]:
            function(x, weight, out=out, sm_limit=limit)
            function(x, weight, sm_limit=limit)
    assert limits == [1, 1, 7, 7, 64, 64] * 2


@each_product
@pytest.mark.parametrize("limit", [None, 0, 2**16, 2**70])
def test_no_limit_and_a_huge_one_disturb_no_other_option(function, limit):
    x, weight = bf16(5, 64), bf16(48, 64)
    assert same_bits(function(x, weight, sm_limit=limit), function(x, weight))


@pytest.mark.parametrize("function", [solgemm.linear, solgemm.geglu, torch.ops.solgemm.swiglu])
@pytest.mark.parametrize("limit", [-1, 0.5, "8"])
def test_a_bad_limit_is_named(function, limit):
    with pytest.raises(RuntimeError, match="sm_limit"):
        function(bf16(5, 64), bf16(48, 64), sm_limit=limit)


def test_a_bad_variable_is_named_by_the_first_call_of_a_patched_model(device):
    script = f"""import torch, solgemm
layer = torch.nn.Linear(64, 64, device="{device}", dtype=torch.bfloat16)
solgemm.patch(layer, force=True)
layer(layer.weight)"""
    result = run_python("-c", script, env=os.environ | {"SOLGEMM_SM_LIMIT": "half"})
    assert "SOLGEMM_SM_LIMIT is 'half'; expected a number of SMs, or 0 for all\n" in result.stderr


@each_product
@pytest.mark.parametrize("shape", [(9008, 256), (256, 7168), (128, 2048)], ids=str)
def test_the_limit_never_changes_the_bits(cuda, function, shape):
    dense = bf16(*shape, device=cuda) / math.sqrt(shape[1])
    for rows in (1, 72, 600):
        x = bf16(rows, shape[1], device=cuda)
        for weight in (dense, solgemm.pack(dense)):
            # All are kept, so that none is written over an earlier, right one.
            expected, *results = (function(x, weight, sm_limit=n) for n in (None, *LIMITS))
            assert [same_bits(result, expected) for result in results] == [True] * len(LIMITS)


@pytest.mark.parametrize("form", ["inference", "training", "packed"])
def test_the_grid_obeys_the_limit(cuda, form, tmp_path):
    x, weight = bf16(600, 128, device=cuda), bf16(28672, 128, device=cuda)
    weight = solgemm.pack(weight) if form == "packed" else weight
    if not solgemm.supports(weight):
        pytest.skip("needs a tuned kernel")
    x.requires_grad_(form == "training")
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for limit in LIMITS:
            solgemm.swiglu(x, weight, sm_limit=limit)
        torch.cuda.synchronize()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = [e for e in events if e.get("cat") == "kernel" and "solgemm" in e["name"]]
    grids = [math.prod(e["args"]["grid"]) for e in sorted(kernels, key=lambda e: e["ts"])]
    for grid, limit in zip(grids, LIMITS, strict=True):
        assert limit / 2 <= grid <= limit
