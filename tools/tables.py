#!/usr/bin/env python3
"""Rewrites the tables of docs/performance.md from the run records in records/."""

import argparse
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

Case = dict[str, Any]
Cases = list[Case]
Rows = list[list[str]]

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "performance.md"
# A table follows a comment that names it.
TABLE = re.compile(r"^<!-- table: (\w+) -->\n(?:\|.*\n)*", re.MULTILINE)

BANDS = {"up to 128": (1, 128), "129 to 256": (129, 256), "over 256": (257, 2**31)}
LLAMA_8B = {
    (6144, 4096): "QKV",
    (4096, 4096): "attention output",
    (28672, 4096): "gate and up",
    (4096, 14336): "down",
}
MODEL_LAYERS = {
    **{size: f"Llama 3.1 8B, {name}" for size, name in LLAMA_8B.items()},
    (128256, 4096): "Llama 3.1 8B, vocabulary",
    (14336, 4096): "Llama 3.1 8B, gate and up over 2 GPUs",
    (7168, 4096): "Llama 3.1 8B, gate and up over 4 GPUs",
    (3584, 4096): "Llama 3.1 8B, gate and up over 8 GPUs",
    (57344, 8192): "Llama 3.1 70B, gate and up",
    (37888, 3584): "Qwen2.5 7B, gate and up",
}


def speedup(case: Case, peer: str, ours: str = "solgemm") -> float:
    theirs, own = (case["timings"][name]["samples_ns"] for name in (peer, ours))
    return float(median(a / b for a, b in zip(theirs, own, strict=True)))


def mean_us(cases: Cases, name: str = "solgemm") -> float:
    return geometric_mean(case["timings"][name]["median_us"] for case in cases)


def latency(cases: Cases, name: str = "solgemm") -> str:
    return f"{mean_us(cases, name):.1f}"


def mean(cases: Cases, peer: str = "cublas", ours: str = "solgemm") -> str:
    return f"{geometric_mean(speedup(case, peer, ours) for case in cases):.3f}"


def mean_and_worst(cases: Cases, peer: str = "cublas") -> list[str]:
    return [mean(cases, peer), f"{min(speedup(case, peer) for case in cases):.3f}"]


def over_floor(cases: Cases) -> str:
    modelled = {case["timings"]["floor"].get("modelled", False) for case in cases}
    note = (
        "" if True not in modelled else ", partly modelled" if False in modelled else ", modelled"
    )
    return f"{mean_us(cases) / mean_us(cases, 'floor'):.3f}{note}"


def grouped(cases: Cases, *keys: str) -> dict[tuple[int, ...], Cases]:
    groups: dict[tuple[int, ...], Cases] = {}
    for case in cases:
        groups.setdefault(tuple(case[key] for key in keys), []).append(case)
    return groups


def size(case: Case) -> str:
    return f"{case['n']} \N{MULTIPLICATION SIGN} {case['k']}"


def markdown(rows: Rows) -> str:
    heading, *body = ("| " + " | ".join(row) + " |\n" for row in rows)
    return "".join([heading, "|---" * len(rows[0]) + "|\n", *body])


class Tables:
    """Each public method makes the table of its name."""

    def __init__(self, folder: Path = ROOT / "records") -> None:
        self.folder = folder
        self.used: set[Path] = set()

    def _cases(self, *names: str) -> Cases:
        paths = [self.folder / f"{name}.json" for name in names]
        self.used.update(paths)
        return [case for path in paths for case in json.loads(path.read_bytes())["cases"]]

    def _by_card_and_band(self, suffix: str, other_peer: str, heading: str) -> Rows:
        columns = ["solgemm, µs", "cuBLAS, µs", "over cuBLAS", "worst case", heading]
        rows = [["card", "M", "cases", *columns, "time over the floor"]]
        for card in ("H100", "H200"):
            cases = self._cases(card.lower() + suffix)
            for band, (first, last) in (BANDS | {"all": (1, 2**31)}).items():
                own = [case for case in cases if first <= case["m"] <= last]
                times = [latency(own), latency(own, "cublas")]
                ratios = [*mean_and_worst(own), mean(own, other_peer), over_floor(own)]
                rows.append([card, band, str(len(own)), *times, *ratios])
        return rows

    @staticmethod
    def _summaries(heading: str, groups: Iterable[tuple[str, Cases]]) -> Rows:
        rows = [[heading, "solgemm, µs", "over cuBLAS", "worst case"]]
        return rows + [[name, latency(cases), *mean_and_worst(cases)] for name, cases in groups]

    def packed(self) -> Rows:
        return self._by_card_and_band("-packed", "dense", "over dense")

    def packed_layers(self) -> Rows:
        layers = grouped(self._cases("h100-packed-layers"), "n", "k")
        return [["layer", "weights", "over cuBLAS", "worst case", "over dense"]] + [
            [name, size(layers[key][0]), *mean_and_worst(layers[key]), mean(layers[key], "dense")]
            for key, name in LLAMA_8B.items()
        ]

    def packed_large(self) -> Rows:
        cases = self._cases("h100-packed-large")
        layers = grouped(cases, "n", "k")
        return [["M", *(str(m) for (m,) in grouped(cases, "m")), "worst over cuBLAS"]] + [
            [name, *(f"{speedup(c, 'dense'):.2f}" for c in own), mean_and_worst(own)[1]]
            for key, name in LLAMA_8B.items()
            for own in [layers[key]]
        ]

    def packed_narrow(self) -> Rows:
        cases = self._cases("h100-packed-narrow")
        groups = {size(own[0]): own for own in grouped(cases, "n", "k").values()} | {"all": cases}
        return [["weights", "over cuBLAS", "worst case", "over dense", "worst case"]] + [
            [name, *mean_and_worst(own), *mean_and_worst(own, "dense")]
            for name, own in groups.items()
        ]

    def dense(self) -> Rows:
        return self._by_card_and_band("", "cublaslt", "over the best of cuBLASLt")

    def variants(self) -> Rows:
        flags = {
            "bf16": "--dtype",
            "swiglu": "--epilogue",
            "geglu": "--epilogue",
            "graph": "--mode",
        }
        return self._summaries(
            "option",
            ((f"`{flag} {word}`", self._cases(f"h100-{word}")) for word, flag in flags.items()),
        )

    def constant_weights(self) -> Rows:
        cases = self._cases("h100-graph")
        bands = [[c for c in cases if first <= c["m"] <= last] for first, last in BANDS.values()]
        return [
            ["M", *BANDS],
            ["over the best of cuBLASLt", *(mean(own, "cublaslt") for own in bands)],
            ["gain of constant weights", *(mean(own, "solgemm", "constant") for own in bands)],
        ]

    def problems(self) -> Rows:
        problems = {f"{number:03}": self._cases(f"h100-{number:03}") for number in range(4, 11)}
        return self._summaries(
            "problem", ((f"{name}: {size(cases[0])}", cases) for name, cases in problems.items())
        )

    def models(self) -> Rows:
        layers = grouped(self._cases("h100-models"), "n", "k")
        return [["layer", "weights", "over cuBLAS", "worst case"]] + [
            [name, size(layers[key][0]), *mean_and_worst(layers[key])]
            for key, name in MODEL_LAYERS.items()
            if key in layers
        ]

    def layers(self) -> Rows:
        linear, gated = self._cases("h100-layers"), self._cases("h100-layers-swiglu")
        return [["M", *(str(m) for (m,) in grouped(linear, "m")), "all", "worst case"]] + [
            [name, *map(mean, grouped(cases, "m").values()), *mean_and_worst(cases)]
            for name, cases in (("linear", linear), ("SwiGLU", gated))
        ]

    def slow_layers(self) -> Rows:
        cases = sorted(self._cases("h100-layers"), key=lambda case: speedup(case, "cublas"))
        return [["weights", "M", "over cuBLAS"]] + [
            [size(case), str(case["m"]), mean([case])]
            for case in cases
            if speedup(case, "cublas") < 0.95
        ]

    def gates(self) -> Rows:
        linear, gated = (
            grouped(self._cases(name), "k", "n", "m")
            for name in ("h100-layers", "h100-layers-swiglu")
        )
        rows = [["K", "cases", "mean", "cases over 1.05", "largest"]]
        for name, first, last in (
            ("up to 512", 1, 512),
            ("513 to 2048", 513, 2048),
            ("over 2048", 2049, 2**31),
        ):
            ratios = [
                mean_us(gated[key]) / mean_us(linear[key])
                for key in linear
                if first <= key[0] <= last
            ]
            slow = sum(ratio > 1.05 for ratio in ratios)
            rows.append(
                [
                    name,
                    str(len(ratios)),
                    f"{geometric_mean(ratios):.3f}",
                    str(slow),
                    f"{max(ratios):.3f}",
                ]
            )
        return rows

    def portable(self) -> Rows:
        dense = self._cases("h100-portable")
        unaligned = self._cases(*(f"h100-portable-k{k}" for k in (3420, 4097, 4100)))
        groups = {
            "Llama 3.1 8B's four layers at M = 1, 16 and 64": [c for c in dense if c["m"] <= 64],
            "the same with packed weights": self._cases("h100-portable-packed"),
            "the same layers, dense, at M = 512 and 2048": [c for c in dense if c["m"] > 64],
            "K = 3420, 4097 and 4100, from M = 1 to 8192": unaligned,
        }
        return self._summaries("cases", groups.items())


def with_current_tables(page: str, tables: Tables) -> str:
    def table(match: re.Match[str]) -> str:
        make: Callable[[], Rows] = getattr(tables, match[1])
        return f"<!-- table: {match[1]} -->\n{markdown(make())}"

    return TABLE.sub(table, page)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE.write_text(with_current_tables(PAGE.read_text("utf-8"), Tables()), "utf-8")
