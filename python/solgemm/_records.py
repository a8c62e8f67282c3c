"""Reads run records, and writes what is made of them. tools/ loads this file alone."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_OFFICIAL_SUITE = "011_gemm_n28672_k4096"  # what "official" means in version 1
_LARGEST_FILE_MIB = 256

# The values that a record's keys may have. A key that is absent is the concern of whoever reads it.
_FLAG = (True, False)
_RECORD_CHOICES = {"suite": ("official", "custom"), "passed": _FLAG, "complete": _FLAG}
_SECTION_CHOICES: dict[str, dict[str, tuple[object, ...]]] = {
    "build": {"dirty": _FLAG},
    "device": {"backend": ("cuda", "cpu")},
    "protocol": {"mode": ("cold", "graph", "plain"), "timer": ("cupti", "events", "wall")},
}
_CASE_CHOICES = {
    "dtype": ("fp16", "bf16"),
    "out_dtype": ("fp16", "bf16", "fp32"),
    "epilogue": ("none", "bias", "swiglu", "geglu", "geglu-tanh"),
    "weights": ("dense", "packed"),
}


def printable(text: object) -> str:
    """On one line, and with nothing that a terminal or an SVG file would act on."""
    line = " ".join(str(text).split())
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in line)


class RecordError(Exception):
    """A message for the user."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def read_json(path: Path) -> object:
    """A pipe or a device may never end, so no more than the limit is read."""
    limit = _LARGEST_FILE_MIB << 20
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise RecordError(f"{path} is larger than the limit of {_LARGEST_FILE_MIB} MiB")
        return json.loads(content, parse_float=_number)
    except OSError as error:
        raise RecordError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{path} is not JSON: {error}") from error


@contextmanager
def run_record(path: Path, command: str = "bench") -> Iterator[Json]:
    """The record, with the keys that earlier releases lacked. A fault in using it is its own."""
    record = read_json(path)
    if not isinstance(record, dict) or record.get("format") != "solgemm-run":
        raise RecordError(
            f"{path} is not a run record: make one with `solgemm {command} --json FILE`"
        )
    try:
        if record["version"] != 1:
            raise RecordError(f"{path} has version {record['version']!r}; this release reads 1")
        if record["command"] != command:
            raise RecordError(f"{path} is a record of `{record['command']}`, not of `{command}`")
        if not record["cases"]:
            raise RecordError(f"{path} holds no cases timed by `solgemm {command}`")
        if not isinstance(record["device"]["name"], str):
            raise TypeError("the device's name is not text")
        problem = _OFFICIAL_SUITE if record.get("suite") == "official" else None
        if not isinstance(record.get("problem", ""), str):
            raise TypeError("the problem's name is not text")
        _check_choices(record, _RECORD_CHOICES)
        for section, choices in _SECTION_CHOICES.items():
            _check_choices(record.get(section, {}), choices)
        cases = [_case(case) for case in record["cases"]]
        yield {"complete": True, "problem": problem, **record, "cases": cases}
    except KeyError as error:
        raise RecordError(f"{path} is damaged: it lacks the key {error}") from error
    except (ArithmeticError, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise RecordError(f"{path} is damaged: {error}") from error


def _number(text: str) -> float:
    """A tool that saved the record again may have written 90 as 90.0."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _check_choices(fields: Json, choices: Mapping[str, tuple[object, ...]]) -> None:
    for key, allowed in choices.items():
        if key in fields and fields[key] not in allowed:
            names = ", ".join(map(json.dumps, allowed))
            raise ValueError(f"{key} is {json.dumps(fields[key]):.60}, not one of {names}")


def _case(case: Json) -> Json:
    _check_choices(case, _CASE_CHOICES)
    _check_choices(case.get("timings", {}).get("floor", {}), {"modelled": _FLAG})
    for axis in "mnk":
        if not isinstance(case[axis], int) or not 1 <= case[axis] < 2**31:
            raise ValueError(f"{axis} is {case[axis]!r}, not a whole number from 1 to {2**31 - 1}")
    return {"weights": "dense", "out_dtype": case["dtype"], **case}


def write_whole(path: Path, content: bytes, records: Iterable[Path] = ()) -> None:
    """All of it or none. A link stays a link, and a file that is replaced keeps its mode."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".solgemm-{os.getpid()}.tmp"
    try:
        replaces = os.path.lexists(target)
        if replaces and not target.is_file():
            raise RecordError(f"cannot write {path}: it is not a regular file")
        if replaces and any(map(target.samefile, records)):
            raise RecordError(f"{path} would overwrite a record")
        with draft.open("xb") as file:
            try:
                if replaces:
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise RecordError(f"cannot write {path}: {error.strerror}") from error
