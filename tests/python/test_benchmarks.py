"""That the benchmark scripts work. Nothing here judges speed."""

import runpy

import pytest
from reference import ROOT, run_python

BENCHMARKS = ROOT / "benchmarks"


@pytest.mark.parametrize(
    ("script", "ratios"), [("decode", 4), ("projections", 2), ("host_cost", 8)]
)
def test_toy_run(script, ratios):
    if script == "projections":
        pytest.importorskip("triton")
    result = run_python(BENCHMARKS / f"{script}.py", "--toy", "--batch", 3, "--rounds", 1)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(" to ") == ratios


def test_a_matmul_spans_its_memset_and_kernel_but_not_the_flush():
    script = runpy.run_path(str(BENCHMARKS / "matmul_baseline.py"))
    iteration = [
        (0, 5, "Memcpy DtoD (Device -> Device)"),
        (5, 9, "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<char>>"),
        (10, 11, "Memset (Device)"),
        (12, 30, "nvjet"),
    ]
    calls = script["split_into_calls"](
        script["Activity"](100 * index + start, 100 * index + end, name)
        for index in reversed(range(60))
        for start, end, name in iteration
    )
    case = {"m": 1, "timings": {"cublas": {"median_us": 21}}}
    assert script["report"]([case], calls) == pytest.approx(21 / 20)
