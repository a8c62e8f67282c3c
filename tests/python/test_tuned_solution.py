"""tools/tune.py, against a stand-in for the tool whose plans can be made to fail."""

import json
import os
import re
import subprocess
import sys

import pytest
from reference import ROOT

SWAPPED, HALF, PLAIN = "104x{}x256-s3-c1", "64x{}x512-s4-c1", "plain-208x{}x64-s7-c2"


def run(script, *arguments, **environment):
    command = [sys.executable, "-S", ROOT / "tools" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def tune(folder, faults, *flags):
    tool = ROOT / "tests" / "python" / "fake_tune.py"
    files = ("--record", folder / "tuned.json", "--output", folder / "solution.json")
    flags = ("--problem", "5", "--tool", tool, *files, *flags)
    return run("tune.py", *flags, FAULTS=json.dumps(faults), SOLGEMM_SM_LIMIT="9")


def plans_in(solution, kernel="blackwell"):
    sources = {s["path"]: s["content"] for s in json.loads(solution.read_text())["sources"]}
    table = rf'shape.m == (\d+) && shape.n == 256 && shape.k == 7168\) return "{kernel}-(.+)";'
    return {int(m): name for m, name in re.findall(table, sources["solution_plans.h"])}


def expect_plans(folder, result, alone, others):
    assert result.returncode == 0, result.stderr
    plans = plans_in(folder / "solution.json")
    assert len(plans) == 17
    assert plans == {m: (alone if m == 1 else others).format(m) for m in plans}
    record = json.loads((folder / "tuned.json").read_text())
    assert record["passed"]
    reported = [f"left out {plan}: {why}" for plan, why in record["left_out"].items()]
    assert re.findall("left out .*", result.stdout) == reported
    return record["left_out"]


def test_takes_the_fastest_plan_of_each_case_in_one_run(tmp_path):
    result = tune(tmp_path, {})
    assert expect_plans(tmp_path, result, HALF, PLAIN) == {}
    assert result.stdout.count("a run") == 1
    solution = json.loads((tmp_path / "solution.json").read_text())
    assert solution["name"] == "solgemm_sm_100a"
    assert solution["definition"] == "005_gemm_n256_k7168"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("faults", "an illegal instruction was encountered"),
        ("hangs", "it did not end in 1 s"),
        ("is wrong", "other bits than blackwell-104x57x256-s3-c1 at M = 57"),
    ],
)
def test_one_bad_plan_is_named_and_costs_no_other(tmp_path, fault, reason):
    bad = "blackwell-" + PLAIN.format(57)
    result = tune(tmp_path, {bad: fault}, "--patience", "1")
    assert result.returncode == 0, result.stderr
    assert re.findall("left out .*", result.stdout) == [f"left out {bad}: {reason}"]
    plans = plans_in(tmp_path / "solution.json")
    assert (plans[57], plans[80]) == ("plain-208x57x64-s6-c2", PLAIN.format(80))


def test_a_kind_that_faults_is_given_up_after_three_plans(tmp_path):
    result = tune(tmp_path, {"*-c2": "faults"})
    left_out = expect_plans(tmp_path, result, HALF, HALF)
    assert list(left_out.values()).count("an illegal instruction was encountered") == 3
    assert result.stdout.count("a run") == 5


def test_half_height_is_a_kind_of_its_own(tmp_path):
    result = tune(tmp_path, {"blackwell-64x*": "faults", "*plain*": "faults"})
    expect_plans(tmp_path, result, SWAPPED, SWAPPED)


@pytest.mark.parametrize("fault", ["is wrong", "rounds otherwise"])
def test_defaults_with_other_bits_do_not_take_the_good_plans_with_them(tmp_path, fault):
    left_out = expect_plans(tmp_path, tune(tmp_path, {"*plain*": fault}), HALF, HALF)
    assert all("plain" in plan for plan in left_out)


def test_a_wrong_plan_for_one_row_is_not_the_measure_of_the_others(tmp_path):
    bad = "blackwell-" + SWAPPED.format(1)
    left_out = expect_plans(tmp_path, tune(tmp_path, {bad: "is wrong"}), HALF, PLAIN)
    assert left_out == {bad: "wrong results at M = 1"}


def test_plans_can_be_left_out_from_the_start(tmp_path):
    result = tune(tmp_path, {"*-c2": "faults while timed"}, "--without", "*-c2")
    assert expect_plans(tmp_path, result, HALF, HALF) == {"*-c2": "as asked"}


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ({"*-c2": "faults while timed"}, "an illegal memory access"),
        ({"*": "faults"}, "--without leaves no plan for M=1"),
    ],
)
def test_a_failure_with_no_way_round_names_its_cause_and_writes_nothing(tmp_path, faults, cause):
    (tmp_path / "solution.json").write_text("earlier")
    result = tune(tmp_path, faults)
    assert result.returncode == 1
    assert re.fullmatch(f"solgemm tune failed.*{cause}.*\n", result.stderr)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("solution.json", "earlier")]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--record", "/no/such/folder/tuned.json"), "cannot write /no/such"),
        (("--tool", "/no/such/tool"), "/no/such/tool: No such file"),
        (("--patience", "nan"), "not a time"),
    ],
)
def test_bad_flags_are_refused_before_any_run(tmp_path, flags, cause):
    result = tune(tmp_path, {}, *flags)
    assert result.returncode != 0
    assert cause in result.stderr
    assert "a run" not in result.stdout


@pytest.fixture(scope="module")
def record_text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    assert tune(folder, {}).returncode == 0
    return (folder / "tuned.json").read_text()


def from_record(folder, record, *flags):
    (folder / "tuned.json").write_text(json.dumps(record))
    files = ("--plans", folder / "tuned.json", "--output", folder / "solution.json")
    return run("solution.py", *files, *flags)


def test_a_record_of_the_tool_alone_gives_no_plan_with_other_bits(tmp_path, record_text):
    record = json.loads(record_text)
    record["cases"][1]["check"] |= {"passed": False, "differing": ["blackwell-" + PLAIN.format(4)]}
    assert from_record(tmp_path, record).returncode == 0
    assert plans_in(tmp_path / "solution.json")[4] == "plain-208x4x64-s6-c2"


@pytest.mark.parametrize("accurate", [True, False])
def test_reads_the_keys_that_the_real_tool_writes(tmp_path, accurate):
    record = json.loads((ROOT / "records" / "h100-005.json").read_text()) | {"command": "tune"}
    for case in record["cases"]:
        timing = case["timings"]["solgemm"]
        case["timings"] = {case["plan"]: timing, "hopper-wrong": timing | {"median_us": 0.1}}
        case["check"] |= {"passed": False, "accurate": True, "differing": ["hopper-wrong"]}
    record["cases"][1]["check"]["accurate"] = accurate
    result = from_record(tmp_path, record)
    if not accurate:
        assert "failed their checks" in result.stderr
        return
    assert "for 005_gemm_n256_k7168 on sm_90a" in result.stdout
    plans = plans_in(tmp_path / "solution.json", "hopper")
    assert plans == {case["m"]: case["plan"].removeprefix("hopper-") for case in record["cases"]}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda r: r.update(command="bench"), "not of `tune`"),
        (lambda r: r.pop("problem"), "all the cases of one of the eight problems"),
        (lambda r: r.update(device={"name": "A100", "compute_capability": 80}), "its GPU, A100"),
        (lambda r: r["cases"][1]["check"].update(accurate=False), "M = 4 failed"),
        (lambda r: r["cases"][1].update(check={"passed": False}), "M = 4 failed"),
        (lambda r: r["cases"][1].update(plan="portable-64x8"), "a kernel that no solution has"),
        (lambda r: r["cases"][1].update(timings={'a"; b': {"median_us": 1}}), "not a plan's name"),
    ],
)
def test_a_record_that_cannot_serve_is_refused(tmp_path, record_text, spoil, cause):
    record = json.loads(record_text)
    spoil(record)
    result = from_record(tmp_path, record)
    assert result.returncode == 1
    assert cause in result.stderr
    assert not (tmp_path / "solution.json").exists()


@pytest.mark.parametrize("flags", [("--arch", "sm_90a"), ("--problem", "11")])
def test_flags_that_contradict_the_record_are_refused(tmp_path, record_text, flags):
    result = from_record(tmp_path, json.loads(record_text), *flags)
    assert "is a record of 005_gemm_n256_k7168 on sm_100a" in result.stderr
    assert result.returncode == 1
