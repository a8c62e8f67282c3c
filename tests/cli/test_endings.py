"""However a run ends, and whatever happens to its streams and files, its work is kept."""

import json
import os
import resource
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from tool_runner import NO_GPU, SMALL, recorded, refusal, solgemm, tool

QUICK = ("bench", "--m", "1,2", *SMALL, "--backend", "cpu")


@contextmanager
def unfinished_run(record, **options):
    """A run that has printed its first case, and whose second takes many minutes."""
    flags = ("--m", "1,1000000", *SMALL, "--backend", "cpu", "--iterations", "2000")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([tool(), "bench", *flags, "--json", record], **pipes, **options) as run:
        try:
            assert any(" pass " in line for line in run.stdout)
            yield run
        finally:
            run.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_keeps_its_finished_cases(tmp_path, ending):
    path = tmp_path / "run.json"
    with unfinished_run(path, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)) as run:
        run.send_signal(ending)
        assert run.wait(30) == -ending
        assert "INCOMPLETE: stopped after 1 of 2 cases" in run.stdout.read()
        assert f"cases are in {path}\n" in run.stderr.read()
    record = json.loads(path.read_text())
    assert (record["complete"], record["summary"]["cases"]) == (False, 1)
    assert [case["m"] for case in record["cases"]] == [1]


def test_an_incomplete_record_replaces_nothing(tmp_path):
    for name in ("run.json", "run.incomplete.json"):
        (tmp_path / name).write_text("old")
    with unfinished_run(tmp_path / "run.json") as run:
        run.terminate()
        run.wait(30)
    texts = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert json.loads(texts.pop("run.incomplete-2.json"))["complete"] is False
    assert texts == {"run.json": "old", "run.incomplete.json": "old"}


def test_a_signal_that_was_ignored_stays_so(tmp_path):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with unfinished_run(tmp_path / "run.json", preexec_fn=nohup) as run:
        run.send_signal(signal.SIGHUP)
        run.terminate()
        assert run.wait(30) == -signal.SIGTERM


def limit_file_size(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_last_write_that_fails_leaves_the_summary_and_the_old_record(tmp_path):
    path = tmp_path / "run.json"
    path.write_text("old")
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    result = solgemm(*QUICK, "--json", path, preexec_fn=limit_file_size(100), env=env)
    assert result.returncode == 2
    assert "2 of 2 cases passed" in result.stdout
    assert f"cannot write {path}: File too large" in result.stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("run.json", "old")]


def test_a_record_whose_folder_went_is_saved_elsewhere(tmp_path):
    (tmp_path / "gone").mkdir()
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with unfinished_run(tmp_path / "gone" / "run.json", env=env) as run:
        (tmp_path / "gone").rmdir()
        run.terminate()
        run.wait(30)
        assert f"is in {tmp_path / 'solgemm-run.json'} instead" in run.stderr.read()
    assert len(json.loads((tmp_path / "solgemm-run.json").read_text())["cases"]) == 1


def test_a_reader_that_leaves_does_not_cost_the_finished_cases(tmp_path):
    flags = ("--m", "1-5000", "--n", "1", "--k", "1", "--backend", "cpu")  # more than a pipe holds
    command = [tool(), "verify", *flags, "--json", tmp_path / "run.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        assert any(" pass " in line for line in run.stdout)
        run.stdout.close()
        assert run.wait(30) == 2
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["complete"], record["cases"][0]["m"]) == (False, 1)


def pipe_without_a_reader():
    reader, writer = os.pipe()
    os.close(reader)
    return writer


@pytest.mark.parametrize(
    "spoil",
    [
        lambda: os.close(2),
        lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 2),
        lambda: os.dup2(pipe_without_a_reader(), 2),
    ],
    ids=["closed", "full", "no-reader"],
)
def test_a_run_finishes_without_standard_error(tmp_path, spoil):
    text, record = recorded(tmp_path, *QUICK, preexec_fn=spoil)
    assert "2 of 2 cases passed" in text
    assert record["complete"] is True


def test_a_record_keeps_its_mode_and_a_link_to_a_new_one_stays(tmp_path):
    link, target = tmp_path / "record.json", tmp_path / ("x" * 255)
    link.symlink_to(target.name)
    recorded(tmp_path, *QUICK)
    target.chmod(0o600)
    recorded(tmp_path, *QUICK)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600


def test_lost_output_is_an_error():
    with Path("/dev/full").open("w") as full:
        assert "standard output" in refusal("explain", "--m", "1", stdout=full)
        assert "standard output" in refusal("--help", stdout=full)


def test_an_unwritable_record_stops_the_run_before_it_starts(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for path in (tmp_path, *(tmp_path / name for name in ("absent/run.json", "pipe", "loop")), ""):
        assert f"cannot write {path}: " in refusal("verify", *SMALL, "--json", path)
    assert {path.name for path in tmp_path.iterdir()} == {"pipe", "loop"}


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
