import json
import runpy
import subprocess
import sys

import pytest
from tool_runner import FIXTURES, ROOT, SMALL, recorded

SCRIPT = ROOT / "tools" / "manifest.py"
RECORD = FIXTURES / "record-v1.json"
script = runpy.run_path(str(SCRIPT))


def convert(*args):
    return subprocess.run([sys.executable, "-S", SCRIPT, *args], capture_output=True, text=True)


def manifest_with(**changes):
    with script["records"].run_record(RECORD) as record:
        return script["manifest"](record | changes)


def benchmark_of(record):
    return json.loads(convert(record).stdout)["run"]["spec"]["sourceNative"]["benchmark"]


def test_a_version_1_record_opens(tmp_path):
    assert convert(RECORD, "-o", tmp_path / "manifest.json").returncode == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    run = manifest["run"]["spec"]
    assert (run["status"], run["timing"]["latencyNs"]) == ("passed", {"mean": 200000})
    assert run["sourceNative"]["metrics"] == {"speedup_over_cublas": 2, "over_floor": 2}
    assert manifest["protocol"]["spec"]["harness"]["name"] == "solgemm bench"
    assert manifest["environment"]["spec"]["hardware"]["architecture"] == "sm_90"
    assert [case["axes"]["m"] for case in manifest["workload"]["spec"]["cases"]] == [1, 200, 972]

    for part in ("protocol", "environment", "implementation", "workload"):
        assert run[f"{part}Digest"] == script["digest"](manifest[part])
    operation = script["digest"](manifest["operation"])
    assert manifest["workload"]["spec"]["operationSpecDigest"] == operation
    assert manifest["implementation"]["spec"]["operation"]["specDigest"] == operation


def test_the_way_a_record_was_saved_changes_nothing(tmp_path):
    floats = json.dumps(json.loads(RECORD.read_text(), parse_int=float), indent=1)
    floats = floats.replace("12:00:00Z", "17:30:00+05:30")
    (tmp_path / "again.json").write_text(floats, encoding="utf-16", newline="\r\n")
    result = convert(tmp_path / "again.json")
    assert (result.returncode, result.stdout) == (0, convert(RECORD).stdout)


def test_the_digest_is_the_one_that_kernelindex_publishes():
    # The environment of the SOL-ExecBench board's B200 runs, and its digest there.
    environment = script["document"](
        "ExecutionEnvironment",
        "any name",
        {
            "software": {"libraries": {"evaluation_stack": "v1.1"}},
            "hardware": {"vendor": "nvidia", "product": "NVIDIA B200", "architecture": "sm_100"},
        },
    )
    assert script["digest"](environment) == (
        "sha256:f304afb2fedab4bbeadf8ac36a990ff517ab6e824dfe5a3ee0fe46259ff5e39f"
    )


def test_numbers_have_their_canonical_spelling():
    spelt = [json.dumps(script["number"](value)) for value in (2.0, 1e-5, 1e-4, 0.570049)]
    assert spelt == ["2", "0", "0.0001", "0.57"]


def test_a_modified_build_claims_no_commit():
    manifest = manifest_with(build={"version": "1.2.3", "commit": "a" * 40, "dirty": True})
    assert manifest["implementation"]["spec"]["projectRevision"] == {"version": "1.2.3+modified"}
    assert "a" * 40 not in json.dumps(manifest)


def test_an_official_record_from_before_problems_had_names_is_of_011(tmp_path):
    (tmp_path / "old.json").write_text(RECORD.read_text().replace('"custom"', '"official"'))
    assert benchmark_of(tmp_path / "old.json") == "011_gemm_n28672_k4096"
    workload = json.loads(convert(tmp_path / "old.json").stdout)["workload"]
    assert workload["metadata"]["name"] == "solgemm-011-gemm-n28672-k4096-suite"
    assert benchmark_of(RECORD) == "custom"


def test_a_run_of_all_a_problems_cases_is_named_after_it(tmp_path):
    rows = "1,2,4-6,8,16,17,25,32,34,63,64,93,128,172,289,492,952,"
    rows += "8828,11006,12251,12853,14915,16294"
    once = ("--warmups", "0", "--iterations", "1")
    text, record = recorded(tmp_path, "bench", "--problem", "4", "--m", rows, *once)
    assert "the cases of SOL-ExecBench's 004_gemm_n128_k2048\n" in text
    assert record["problem"] == benchmark_of(tmp_path / "record.json") == "004_gemm_n128_k2048"


def test_a_failed_run_says_so():
    assert manifest_with(passed=False)["run"]["spec"]["status"] == "incorrect_numerical"


def test_gates_fp32_output_and_packed_weights_are_part_of_the_operation(tmp_path):
    flags = ("--epilogue", "geglu-tanh", "--out-dtype", "fp32", "--weights", "packed")
    recorded(tmp_path, "bench", "--m", "2", *SMALL, *flags, "--backend", "cpu")
    manifest = json.loads(convert(tmp_path / "record.json").stdout)
    operation = manifest["operation"]["spec"]
    assert "approximate='tanh'" in operation["semantics"]["expression"]
    assert [it["tensor"]["layout"] for it in operation["inputs"]] == ["row_major", "solgemm_packed"]
    assert operation["outputs"][0]["tensor"]["dtype"] == "fp32"
    assert list(manifest["run"]["spec"]["sourceNative"]["metrics"]) == ["speedup_over_dense"]


def test_todays_record_opens(tmp_path):
    flags = ("--m", "2", *SMALL, "--epilogue", "swiglu", "--backend", "cpu")
    recorded(tmp_path, "bench", *flags)
    manifest = json.loads(convert(tmp_path / "record.json").stdout)
    assert manifest["operation"]["spec"]["outputs"][0]["tensor"]["shape"] == ["m", "columns"]
    assert manifest["environment"]["spec"]["hardware"]["architecture"] == "cpu"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("]}\n", "", "is not JSON"),
        ("solgemm-run", "other", "is not a run record"),
        ('"version":1', '"version":2', "has version 2"),
        ('"command":"bench"', '"command":"verify"', "not of `bench`"),
        ('"passed":true,\n', '"passed":true,"complete":false,', "did not finish"),
        ('"Example GPU"', "null", "name is not text"),
        ('"suite"', '"problem":7,"suite"', "problem's name is not text"),
        ('"m":200', '"m":Infinity', "m is inf"),
        ('"memory_bytes":68719476736', '"memory_bytes":NaN', "is damaged"),
        ('"command":"bench"', '"command":"a\\nb"', "of `a b`"),
        ('"summary"', '"other"', "is damaged"),
        ('"m":200', '"weights":"Packed","m":200', 'weights is "Packed", not one of "dense", "p'),
        ('"m":200', '"out_dtype":"int8","m":200', 'out_dtype is "int8", not one of'),
        ('"fp16"', '"fp8"', 'dtype is "fp8", not one of'),
        ('"none"', '"relu"', 'epilogue is "relu", not one of'),
        ('"cuda"', '"CUDA"', 'backend is "CUDA", not one of'),
        ("2026-01-31T12:00:00Z", "noon", "'noon' does not match"),
        ('"cold"', '"warm"', 'mode is "warm", not one of'),
        ('"cupti"', '"sundial"', 'timer is "sundial", not one of'),
        ('"custom"', '"Official"', 'suite is "Official", not one of'),
        ('"passed":true,\n', '"passed":"false",', 'passed is "false", not one of true, false'),
        ('"suite"', '"complete":"no","suite"', 'complete is "no", not one of'),
        ('"dirty":false', '"dirty":null', "dirty is null, not one of"),
    ],
)
def test_a_bad_record_gets_one_line_and_writes_nothing(tmp_path, old, new, cause):
    (tmp_path / "bad.json").write_text(RECORD.read_text().replace(old, new))
    result = convert(tmp_path / "bad.json", "-o", tmp_path / "manifest.json")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [("epilogue", "bias"), ("dtype", "bf16"), ("out_dtype", "fp32"), ("weights", "packed")],
)
def test_cases_of_two_operations_are_refused(tmp_path, key, value):
    record = json.loads(RECORD.read_text())
    record["cases"][-1][key] = value
    (tmp_path / "mixed.json").write_text(json.dumps(record))
    result = convert(tmp_path / "mixed.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"mixes values of {key}" in result.stderr


def test_bad_paths_get_one_line(tmp_path):
    record = tmp_path / "record.json"
    record.write_text(RECORD.read_text())
    assert "No such file" in convert(tmp_path / "absent.json").stderr
    assert "larger than the limit of 256 MiB" in convert("/dev/zero").stderr
    assert "would overwrite" in convert(record, "-o", record).stderr
    assert "cannot write" in convert(record, "-o", tmp_path / "absent" / "manifest.json").stderr
    assert record.read_text() == RECORD.read_text()
