"""Files of timings, beside the built library's search and model. See docs/planner.md."""

import ctypes
import json
import lzma
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Floats = NDArray[np.float64]

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "records" / "planner"
SUFFIX = ".jsonl.xz"
HELD_OUT = "held-out"


def committed_files() -> list[Path]:
    return sorted(FOLDER.glob(f"*{SUFFIX}"))


@dataclass
class Case:
    """One shape's timed plans."""

    line: Json
    us: Floats
    ranks: NDArray[np.intc]  # by the built planner, from 0; -1 if its search does not offer a plan
    first: int  # of its plans, among the file's

    @property
    def set_name(self) -> str:
        return str(self.line["set"])

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.line[key] for key in ("m", "n", "k", "dtype", "epilogue", "weights"))

    @property
    def layer(self) -> tuple[int, int]:
        return self.line["n"], self.line["k"]

    @property
    def chosen_us(self) -> float:
        """Of the built planner's choice. One that was not timed counts as the slowest that was."""
        return float(self.us[self.ranks == 0][0] if 0 in self.ranks else self.us.max())

    @property
    def time_lost(self) -> float:
        """Against the fastest plan that was timed, whether or not the search offers it."""
        return self.chosen_us / float(self.us.min()) - 1

    @property
    def reference_us(self) -> float:
        return float(self.us[self.line["plans"].index(self.line["reference"])])


class Timings:
    """One file. `build` is the folder that holds libsolgemm_plan_model.so."""

    def __init__(self, path: Path, build: Path) -> None:
        self.path = path
        text = lzma.decompress(path.read_bytes())
        self._library = ctypes.CDLL(str((build / "libsolgemm_plan_model.so").resolve()))
        self._library.open_plans.restype = ctypes.c_void_p
        error = ctypes.create_string_buffer(1024)
        self._plans = ctypes.c_void_p(
            self._library.open_plans(text, error, ctypes.c_size_t(len(error)))
        )
        if not self._plans:
            raise ValueError(f"{path}: {error.value.decode(errors='replace')}")
        weakref.finalize(self, self._library.close_plans, self._plans)

        lines = [json.loads(line) for line in text.splitlines()[1:]]
        self._count = sum(len(line["plans"]) for line in lines)
        ranks = np.empty(self._count, np.intc)
        self._library.rank_plans(self._plans, ranks.ctypes)
        self.cases = []
        first = 0
        for line in lines:
            end = first + len(line["plans"])
            self.cases.append(Case(line, np.array(line["us"], float), ranks[first:end], first))
            first = end

    def modelled_us(self, constants: Floats) -> Floats:
        """Of every plan of the file."""
        if len(constants) != self._library.count_constants():
            raise ValueError("the build has other constants than the source: build it again")
        ns = np.empty(self._count)
        self._library.model_plans(self._plans, np.ascontiguousarray(constants).ctypes, ns.ctypes)
        return ns / 1e3
