"""The Hopper planner's choices, judged by committed timings. Needs no GPU."""

import importlib
import json
import lzma
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "tools" / "planner"
BUILD = Path(os.environ.get("SOLGEMM_TOOL", ROOT / "build" / "solgemm")).resolve().parent
HEADER = ROOT / "src" / "plan" / "hopper" / "fitted.h"


@pytest.fixture(scope="module")
def files():
    if "SOLGEMM_TOOL" not in os.environ and not (BUILD / "solgemm").exists():
        pytest.skip("the tool is not built")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TOOLS)
        timings = importlib.import_module("timings")
    return [timings.Timings(path, BUILD) for path in timings.committed_files()]


def cases_of(timings, name, weights=("dense", "packed")):
    return [c for c in timings.cases if c.set_name == name and c.line["weights"] in weights]


@pytest.fixture(scope="module")
def held_out(files):
    cases = [case for timings in files for case in cases_of(timings, "held-out")]
    assert len(cases) >= 400
    return cases


def constants(header):
    return [float(value) for value in re.findall(r" = ([^,]+),", header.read_text())]


def test_no_held_out_layer_is_fitted_at_any_batch_size(files, held_out):
    fitted = {c.layer for timings in files for c in timings.cases if c.set_name != "held-out"}
    assert fitted.isdisjoint(case.layer for case in held_out)


def test_held_out_shapes_lose_2_percent_on_average(held_out):
    assert fmean(case.time_lost for case in held_out) <= 0.02


@pytest.mark.xfail(strict=True, reason="a known miss, whose figure is in docs/planner.md")
def test_no_held_out_shape_loses_over_12_percent(held_out):
    assert max(case.time_lost for case in held_out) <= 0.12


def test_held_out_shapes_lose_less_than_under_the_reference_plans(held_out):
    cases = [case for case in held_out if "reference" in case.line]
    ours = [case.time_lost for case in cases]
    theirs = [case.reference_us / case.us.min() - 1 for case in cases]
    assert max(ours) <= max(theirs)
    assert sum(lost > 0.12 for lost in ours) <= sum(lost > 0.12 for lost in theirs)


def timed_choices(files, name, weights=("dense", "packed")):
    """For each file, the set's cases whose choice it timed. Some file must have timed each."""
    sets = [cases_of(timings, name, weights) for timings in files]
    timed = [[case for case in cases if 0 in case.ranks] for cases in sets]
    assert {c.shape for cases in timed for c in cases} == {c.shape for cases in sets for c in cases}
    return timed


def over_reference(cases):
    ratios = [case.chosen_us / case.reference_us for case in cases if "reference" in case.line]
    return geometric_mean(ratios or [1])


@pytest.mark.parametrize("weights", ["dense", "packed"])
def test_problem_011_is_as_fast_as_under_the_reference_plans(files, weights):
    assert max(map(over_reference, timed_choices(files, "011", [weights]))) <= 1.005


def test_the_layer_suite_is_as_fast_as_under_the_reference_plans(files):
    assert max(map(over_reference, timed_choices(files, "layers"))) <= 1


def test_no_case_of_the_layer_suite_is_under_90_percent_of_cublas(files):
    for cases in timed_choices(files, "layers"):
        assert [c.shape for c in cases if c.line["cublas_us"] < 0.9 * c.chosen_us] == []


def test_the_model_has_at_most_50_constants():
    assert 0 < len(constants(HEADER)) <= 50


def refit(folder, lines):
    (folder / "card.jsonl.xz").write_bytes(
        lzma.compress("\n".join(map(json.dumps, lines)).encode())
    )
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # more only slow so small a fit
    command = [TOOLS / "refit.py", "card.jsonl.xz", "--build", BUILD, "--output", "fitted.h"]
    return subprocess.run(
        [sys.executable, *command], cwd=folder, env=one_thread, capture_output=True, text=True
    )


def test_a_refit_follows_the_card_and_ignores_what_is_held_out(files, held_out, tmp_path):
    timings = files[0]
    card = json.loads(lzma.decompress(timings.path.read_bytes()).splitlines()[0])
    cases = cases_of(timings, "random")[:12]
    slower = [case.line | {"us": list(1.5 * case.us)} for case in cases]
    misleading = [case.line | {"us": list(case.us[::-1])} for case in held_out[:12]]
    fits = []
    for lines in (slower, slower + misleading):
        assert refit(tmp_path, [card, *lines]).returncode == 0
        fits.append(constants(tmp_path / "fitted.h"))
    assert fits[0] == fits[1]
    modelled = timings.modelled_us(np.array(fits[0]))
    ratios = [modelled[case.first + case.us.argmin()] / case.us.min() for case in cases]
    assert geometric_mean(ratios) == pytest.approx(1.5, rel=0.1)


@pytest.mark.usefixtures("files")
def test_a_refit_names_a_broken_file_and_writes_nothing(tmp_path):
    result = refit(tmp_path, [{"name": "a card of no size"}])
    assert result.returncode == 1
    assert re.fullmatch(r"refit: card.jsonl.xz: .*sm_count.*\n", result.stderr)
    assert not (tmp_path / "fitted.h").exists()
