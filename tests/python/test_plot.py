import json
import sys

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
        (record(command="verify"), "holds no cases timed"),
        (record(cases=[case(1, cublas=1)]), "lacks the key 'solgemm'"),
        (record(cases=[case(1, solgemm=0)]), "at M = 1 is not a positive number"),
        (record(cases=[7]), "is damaged"),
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
