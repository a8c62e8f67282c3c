"""Runs the built tool: $SOLGEMM_TOOL, or build/solgemm."""

import ctypes
import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = Path(__file__).resolve().parent / "fixtures"
TOOL = Path(os.environ.get("SOLGEMM_TOOL", ROOT / "build" / "solgemm")).resolve()
SMALL = ("--n", "64", "--k", "72")
NO_GPU = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}


def skip_unless_required(reason):
    if os.environ.get("SOLGEMM_REQUIRE_GPU") == "1":
        pytest.fail(f"SOLGEMM_REQUIRE_GPU=1, but {reason}")
    pytest.skip(reason)


def tool():
    if "SOLGEMM_TOOL" not in os.environ and not TOOL.exists():
        skip_unless_required("the tool is not built")
    return TOOL


def solgemm(*args, env=None, **options):
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run(
        [tool(), *args], stderr=subprocess.PIPE, text=True, errors="replace", env=env, **options
    )


def recorded(folder, *args, status=0, **options):
    """The tool's output and its record."""
    path = folder / "record.json"
    result = solgemm(*args, "--json", path, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout, json.loads(path.read_text())


def refusal(*args, **options):
    """The one line with which the tool refuses to start."""
    result = solgemm(*args, **options)
    assert (result.returncode, result.stdout or "") == (2, "")
    assert result.stderr.startswith("solgemm: ")
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


@functools.cache
def compute_capability():
    """The first GPU's major version, or None without one. It is the driver that says so."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    major, attribute = ctypes.c_int(), 75
    failed = driver.cuInit(0) or driver.cuDeviceGetAttribute(ctypes.byref(major), attribute, 0)
    return None if failed else major.value
