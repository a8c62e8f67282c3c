import json
import sys
from pathlib import Path
from xml.etree import ElementTree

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


def test_any_name_gives_a_valid_picture(path, tmp_path):
    name = "a\x00\x1b\n\ud800\uffff--><b>$\\x$"
    path.write_text(record(device={"name": name}, cases=[case(1, solgemm=1) | {"dtype": name}]))
    plot._main([str(path), "-o", str(tmp_path / "run.svg")])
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
    path.write_text(record(cases=[case(1, n=n, solgemm=1) for n in range(1, 66)]))
    with pytest.raises(SystemExit, match="holds 64 shapes, and these are 65"):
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
