"""That the benchmark scripts work. Nothing here judges speed."""

import re
import runpy

import pytest
import torch
from reference import ROOT

BENCHMARKS = ROOT / "benchmarks"


@pytest.mark.parametrize(
    ("command", "ratios"),
    [
        ("decode --batch 3", 6),
        ("projections --batch 3", 4),
        ("host_cost --batch 3", 10),
        ("fp32_output --batch 3", 1),
        ("packing", 1),
        ("exceptions --batch 3", 16),
        ("shared_card --batch 3", 4),
        ("training --batch 8 --form eager", 3),
        ("training --batch 8 --form eager --tuning full --model qwen3-30b", 1),
    ],
)
def test_toy_run(command, ratios, monkeypatch, capsys):
    script, *flags = command.split()
    if script == "projections":
        pytest.importorskip("triton")
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr("sys.argv", [script, "--toy", "--rounds", "1", *flags])
    runpy.run_path(str(BENCHMARKS / f"{script}.py"), run_name="__main__")
    assert len(re.findall(r"\(\S+ to \S+\)", capsys.readouterr().out)) == ratios


def test_toy_run_of_experts(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    flags = "--toy --rounds 1 --batch 3 --model gemma-4 nemotron-3"
    monkeypatch.setattr("sys.argv", ["experts", *flags.split()])
    runpy.run_path(str(BENCHMARKS / "experts.py"), run_name="__main__")
    assert len(re.findall(r"\(worst \S+\)", capsys.readouterr().out)) == 2


def test_the_random_weights_have_their_share_of_exceptions():
    weight = torch.randn(2048, 2048).bfloat16()
    runpy.run_path(str(BENCHMARKS / "weights.py"))["add_exceptions"](weight)
    exponent_pairs = (weight.view(torch.int16) >> 8).long() & 127
    counts = torch.zeros(2048, 128).scatter_add_(1, exponent_pairs, torch.ones(2048, 2048))
    outside = 2048 - counts.unfold(1, 8, 1).sum(-1).amax(-1)
    assert outside.sum() / weight.numel() == pytest.approx(0.0003, rel=0.1)
    assert outside.max() > 100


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
