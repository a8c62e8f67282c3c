import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from reference import run_python

from solgemm import plot


def case(m, n=64, **latencies):
    timings = {name: {"median_us": latency} for name, latency in latencies.items()}
    return {"m": m, "n": n, "k": 32, "dtype": "fp16", "epilogue": "none", "timings": timings}


def record(**changes):
    cases = [
        case(8, solgemm=10, cublas=9, floor=8),
        case(1, solgemm=10, cublas=12, floor=7),
        case(1024, solgemm=50, cublas=60),
        case(1, n=128, solgemm=20),
    ]
    header = {"format": "solgemm-run", "version": 1, "command": "bench", "passed": True}
    fields = {"device": {"name": "A card"}, "protocol": {"mode": "cold"}, "cases": cases}
    return json.dumps(header | fields | changes)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(record())
    return path


def test_draws_each_shape_with_the_peers_that_it_has(path):
    small, large, speedups, alone = plot._draw(plot._read(path)).axes
    assert {line.get_label(): line.get_xydata().tolist() for line in small.lines} == {
        "solgemm": [[1, 10], [8, 10]],
        "cuBLAS": [[1, 12], [8, 9]],
        "floor": [[1, 7], [8, 8]],
    }
    assert [line.get_xydata().tolist() for line in large.lines] == [[[1024, 50]], [[1024, 60]]]
    tops = [bar.get_y() + bar.get_height() for bar in speedups.patches]
    assert tops == pytest.approx([1.2, 0.9, 1.2])
    assert [line.get_label() for line in alone.lines] == ["solgemm"]


def test_a_run_that_failed_its_checks_says_so(path):
    path.write_text(record(passed=False))
    assert all("CHECKS FAILED" in sweep.title for sweep in plot._read(path))


def test_packed_weights_are_drawn_beside_dense_ones(path):
    options = {"dtype": "bf16", "out_dtype": "fp32", "epilogue": "geglu", "weights": "packed"}
    path.write_text(record(complete=False, cases=[case(1, solgemm=10, dense=13) | options]))
    (sweep,) = plot._read(path)
    assert sweep.title.endswith("bf16, fp32 output, geglu, packed weights, INCOMPLETE")
    latencies, speedups = plot._draw([sweep]).axes
    assert [line.get_label() for line in latencies.lines] == ["solgemm", "solgemm, dense"]
    assert [bar.get_height() for bar in speedups.patches] == pytest.approx([0.3])


def test_a_record_of_the_first_release_opens():
    (sweep,) = plot._read(Path(__file__).parents[1] / "cli" / "fixtures" / "record-v1.json")
    assert sweep.title == "Example GPU: N = 28672, K = 4096, fp16"
    assert sweep.latencies[972] == {"solgemm": 400, "cublas": 3200, "floor": 200}


def test_many_shapes_get_a_row_each(path):
    cases = [case(m, n, solgemm=m + n, cublas=2 * m) for n in range(1, 6) for m in (1, 16)]
    path.write_text(record(cases=[*cases, case(4, n=6, solgemm=3) | {"epilogue": "bias"}]))
    figure = plot._draw(plot._read(path))
    latencies, speedups, _key = figure.axes
    assert figure.get_suptitle() == "A card, fp16"
    labels = [label.get_text() for label in latencies.get_yticklabels()]
    assert labels == [*(f"N = {n}, K = 32" for n in range(1, 6)), "N = 6, K = 32, bias"]
    dots = latencies.collections[-1]
    assert dots.get_offsets().tolist()[-3:] == [[6, 4], [21, 4], [3, 5]]
    assert dots.get_array().tolist()[-3:] == [1, 16, 4]
    assert speedups.collections[-1].get_offsets().tolist()[-2:] == [[2 / 6, 4], [32 / 21, 4]]


@pytest.mark.parametrize("shapes", [1, 4, 5, 256])
def test_no_layout_is_solved_for_and_panels_stay_few(path, shapes):
    cases = [case(m, n + 1, solgemm=1, cublas=2) for n in range(shapes) for m in (1, 512 + n)]
    path.write_text(record(cases=cases))
    with matplotlib.rc_context({"figure.constrained_layout.use": True}):
        figure = plot._draw(plot._read(path))
    assert figure.get_layout_engine() is None
    assert len(figure.axes) == (3 * shapes if shapes <= 4 else 3)


@pytest.mark.parametrize("shapes", [1, 5])
def test_any_name_gives_a_valid_picture(path, tmp_path, shapes):
    name = "a\x00\x1b\n\ud800\uffff--><b>$\\x$"
    cases = [case(1, n + 1, solgemm=1) for n in range(shapes)]
    named = tmp_path / "named.json"
    named.write_text(record(device={"name": name}, cases=cases))
    plot._main([str(path), str(named), "-o", str(tmp_path / "run.svg")])
    assert ElementTree.parse(tmp_path / "run.svg").getroot().tag.endswith("svg")


def test_a_link_and_its_targets_mode_stay(path, tmp_path):
    path.write_text(record(cases=[case(1, solgemm=1)]))
    link, target = tmp_path / "link.svg", tmp_path / "target"
    link.symlink_to(target)
    plot._main([str(path), "-o", str(link)])
    target.write_text("old")
    target.chmod(0o600)
    plot._main([str(path), "-o", str(link)])
    assert link.is_symlink()
    assert (target.stat().st_mode & 0o777, target.read_text()[:5]) == (0o600, "<?xml")

    target.unlink()
    target.symlink_to(path)
    with pytest.raises(SystemExit, match="would overwrite a record"):
        plot._main([str(path), "-o", str(link)])


def test_too_many_shapes_are_refused(path, tmp_path):
    path.write_text(record(cases=[case(1, n=n, solgemm=1) for n in range(1, 258)]))
    with pytest.raises(SystemExit, match="holds 256 shapes, and these are 257"):
        plot._main([str(path), "-o", str(tmp_path / "run.png")])


def test_command_writes_a_picture(path, tmp_path):
    result = run_python("-m", "solgemm.plot", path, path, "-o", tmp_path / "run.png")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "is not a run record"),
        (record(version=2), "has version 2"),
        (record(command="verify"), "not of `bench`"),
        (record(cases=[]), "holds no cases timed"),
        (record(cases=[case(1, cublas=1)]), "lacks the key 'solgemm'"),
        (record(cases=[case(1, solgemm=0)]), "at M = 1 is not a positive number"),
        (record(cases=[7]), "is damaged"),
        (record(cases=[case(float("inf"), solgemm=1)]), "m is inf, not a whole number"),
        (record(cases=[case(10**400, solgemm=1)]), "not a whole number"),
        (record(cases=[case(1.5, solgemm=1)]), "m is 1.5"),
        (record(cases=[case(1, solgemm=1e-300, cublas=1e300)]), "that a clock can give"),
        (record(cases=[case(1, solgemm=10**400)]), "is damaged"),
        (record(cases=[case(1, solgemm=1) | {"weights": "sparse"}]), 'weights is "sparse", not'),
        (record(protocol={"mode": "Graph"}), 'mode is "Graph", not one of "cold", "graph"'),
        (record(passed="false"), 'passed is "false", not one of true, false'),
        ("[" * 100000, "is not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_record_leaves_the_old_picture(path, tmp_path, text, message):
    path.write_text(text)
    picture = tmp_path / "run.svg"
    picture.write_text("old")
    with pytest.raises(SystemExit, match=rf"run\.json.*{message}"):
        plot._main([str(path), "-o", str(picture)])
    assert picture.read_text() == "old"


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("absent.json", "run.png", "cannot read"),
        ("/dev/zero", "run.png", "larger than the limit of 256 MiB"),
        ("run.json", "absent/run.png", "cannot write"),
        ("run.json", "run.json", "does not end in a picture's suffix"),
    ],
)
def test_bad_paths(path, tmp_path, source, output, message):
    with pytest.raises(SystemExit, match=message):
        plot._main([str(tmp_path / source), "-o", str(tmp_path / output)])
    assert list(tmp_path.iterdir()) == [path]


def test_missing_matplotlib_names_the_extra(path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(SystemExit, match=r"solgemm\[plot\]"):
        plot._main([str(path), "-o", str(tmp_path / "run.png")])
