import os
import resource
import statistics
from pathlib import Path

import pytest
from tool_runner import NO_GPU, SMALL, recorded, refusal, solgemm


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize(("epilogue", "columns"), [("none", 64), ("bias", 64), ("swiglu", 32)])
def test_verify_checks_every_element(tmp_path, dtype, epilogue, columns):
    flags = ("--m", "1,70", *SMALL, "--dtype", dtype, "--epilogue", epilogue)
    text, record = recorded(tmp_path, "verify", *flags)
    assert f"2 of 2 cases passed on the {record['device']['backend']} back end" in text
    assert [(c["m"], c["dtype"], c["epilogue"]) for c in record["cases"]] == [
        (1, dtype, epilogue),
        (70, dtype, epilogue),
    ]
    check = record["cases"][1]["check"]
    widest = check.get("cublas", check["fp64"])
    assert widest["elements"] == 70 * columns
    assert 0.5 < widest["worst_share"] <= 1
    assert check["variants"] >= 1
    assert check["differing"] == []


def test_bench_records_what_it_prints(tmp_path):
    flags = ("--m", "1-5:2", *SMALL, "--iterations", "7", "--backend", "cpu")
    text, record = recorded(tmp_path, "bench", *flags)
    timings = [case["timings"]["solgemm"] for case in record["cases"]]
    assert [len(timing["samples_ns"]) for timing in timings] == [7, 7, 7]
    medians = [statistics.median(timing["samples_ns"]) / 1000 for timing in timings]
    assert medians == [timing["median_us"] for timing in timings]
    assert all(f" {median:.2f} " in text for median in medians)
    assert record["summary"]["geomean_us"]["solgemm"] == pytest.approx(
        statistics.geometric_mean(medians), abs=1e-3
    )
    assert record["protocol"] == {"mode": "plain", "timer": "wall", "warmups": 1, "iterations": 7}
    assert solgemm("--version").stdout == f"solgemm {record['build']['version']}\n"


def test_without_a_gpu_bench_runs_a_stated_subset(tmp_path):
    text, record = recorded(tmp_path, "bench", *SMALL, env=NO_GPU)
    assert "back end cpu" in text
    assert "the CPU runs 6 of the 43 cases" in text
    assert [case["m"] for case in record["cases"]] == [1, 8, 16, 64, 128, 256]
    assert record["suite"] == "custom"


def test_progress_goes_to_standard_error():
    result = solgemm("verify", "--m", "3,4", *SMALL)
    assert result.stderr.startswith("[1/2] M=3 ")
    assert "[1/2]" not in result.stdout


@pytest.mark.parametrize("gpu", ["h100", "h200", "b200"])
def test_explain_needs_no_gpu(gpu):
    result = solgemm("explain", "--m", "200", "--gpu", gpu, env=NO_GPU)
    assert result.returncode == 0, result.stderr
    heading, plan = result.stdout.split("\n", 1)
    assert heading == f"M=200 N=28672 K=4096 fp16 on {gpu}"
    assert any(kernel in plan for kernel in ("portable", "hopper", "blackwell"))


def test_explain_takes_a_forced_plan():
    text = solgemm("explain", "--m", "8", "--plan", "portable", env=NO_GPU).stdout
    assert "on h100\n" in text
    assert "portable" in text
    assert solgemm("explain", "--m", "8", env={**NO_GPU, "SOLGEMM_PLAN": "portable"}).stdout == text


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((), "name a command"),
        (("frobnicate",), "frobnicate"),
        (("bench", "--fast"), "--fast"),
        (("bench", "--m", "0"), "--m: '0'"),
        (("bench", "--m", ""), "--m: ''"),
        (("bench", "--m", "9-3"), "backwards"),
        (("bench", "--n", "1e3"), "--n: '1e3'"),
        (("bench", "--k", "99999999999"), "--k: '99999999999'"),
        (("bench", "--iterations", "0"), "--iterations: '0'"),
        (("bench", "--dtype", "fp8"), "fp16,bf16"),
        (("bench", "--peers", "mkl"), "cublaslt"),
        (("bench", "--suite", "models", "--n", "64"), "excludes"),
        (("bench", "--n", "63", "--epilogue", "swiglu"), "needs it even"),
        (("bench", "--m", "2000000000"), "too large"),
        (("bench", "--backend", "cuda"), "CUDA"),
        (("bench", "--mode", "graph"), "--mode needs a GPU"),
        (("bench", "--peers", "cublas", "--backend", "cpu"), "--peers needs the cuda back end"),
        (("tune",), "tune needs a GPU"),
        (("verify", "--workloads", "w.jsonl"), "--definition"),
        (("verify", "--m", "1", "--n", "2000000", "--k", "270000"), "too little memory"),
        (("verify", *SMALL, "--plan", "quickest"), "quickest"),
        (("explain", "--gpu", "a100"), "h100,h200,b200"),
        (("explain", "--m", "1", "--plan", "quickest"), "quickest"),
    ],
)
def test_bad_requests_get_one_line(args, cause):
    assert cause in refusal(*args, env=NO_GPU)


def test_a_failed_allocation_gets_one_line():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))

    assert "too little memory" in refusal("verify", "--backend", "cpu", preexec_fn=limit)


def test_lost_output_is_an_error():
    with Path("/dev/full").open("w") as full:
        assert "standard output" in refusal("explain", "--m", "1", stdout=full)


def test_an_unwritable_record_stops_the_run_before_it_starts(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "absent" / "run.json", tmp_path / "pipe", ""):
        assert f"cannot write {path}: " in refusal("verify", *SMALL, "--json", path)
    assert [path.name for path in tmp_path.iterdir()] == ["pipe"]


def test_a_run_that_stops_leaves_the_old_record(tmp_path):
    path = tmp_path / "run.json"
    path.write_text("old")
    refusal("verify", "--backend", "cuda", "--json", path, env=NO_GPU)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("run.json", "old")]


def test_a_record_is_written_through_a_link(tmp_path):
    target = tmp_path / os.fsdecode(b"caf\xe9.json")
    target.write_text("old")
    (tmp_path / "record.json").symlink_to(target)
    recorded(tmp_path, "verify", "--m", "1", *SMALL)
    assert (tmp_path / "record.json").is_symlink()
    assert solgemm("verify", "--m", "1", *SMALL, "--json", target).returncode == 0
    assert "caf\ufffd.json" in target.read_text(encoding="utf-8")
