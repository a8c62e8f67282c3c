import pytest
from tool_runner import has_gpu, recorded, refusal

LAYER = ("--m", "40", "--n", "2048", "--k", "1024")
BRIEFLY = ("--warmups", "1", "--iterations", "6")


@pytest.fixture(autouse=True)
def _gpu():
    if not has_gpu():
        pytest.skip("needs a CUDA GPU")


@pytest.mark.parametrize("epilogue", ["none", "bias", "swiglu"])
def test_bench_times_every_peer(tmp_path, epilogue):
    text, record = recorded(tmp_path, "bench", *LAYER, *BRIEFLY, "--epilogue", epilogue)
    timings = record["cases"][0]["timings"]
    floor = ["floor"] if record["device"]["compute_capability"] >= 90 else []
    assert list(timings) == ["solgemm", "cublas", "cublaslt", *floor]
    assert all(len(t["samples_ns"]) == 6 and min(t["samples_ns"]) > 0 for t in timings.values())
    speedup = record["summary"]["speedup"]["cublas"]
    assert speedup["low"] <= speedup["ratio"] <= speedup["high"]
    if record["protocol"]["timer"] == "events":
        assert "note: timing with events" in text
    else:
        assert len(timings["solgemm"]["kernels"]) == 1
        assert ("swiglu_kernel" in timings["cublas"]["kernels"][-1]) == (epilogue == "swiglu")


def test_events_and_a_forced_plan(tmp_path):
    flags = ("--timer", "events", "--peers", "none", "--plan", "portable")
    text, record = recorded(tmp_path, "bench", *LAYER, *BRIEFLY, *flags)
    assert "by events" in text
    assert record["cases"][0]["plan"].startswith("portable")
    assert list(record["cases"][0]["timings"]) == ["solgemm"]


def test_graph_mode(tmp_path):
    _, record = recorded(
        tmp_path, "bench", *LAYER, *BRIEFLY, "--mode", "graph", "--peers", "cublas"
    )
    assert (record["protocol"]["mode"], record["protocol"]["timer"]) == ("graph", "events")
    assert list(record["cases"][0]["timings"]) == ["solgemm", "constant", "cublas"]


def test_tune_times_and_checks_every_plan(tmp_path):
    _, record = recorded(tmp_path, "tune", *LAYER, "--iterations", "2")
    case = record["cases"][0]
    assert next(iter(case["timings"])) == next(iter(case["candidates"])) == case["plan"]
    assert case["check"]["variants"] == len(case["candidates"]) + 1


def test_too_little_gpu_memory():
    assert "too little GPU memory" in refusal(
        "bench", "--m", "1", "--n", "2000000", "--k", "270000"
    )
