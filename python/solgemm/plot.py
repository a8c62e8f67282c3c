"""Draws the latencies and speed-ups in run records: python -m solgemm.plot RECORD... -o FILE"""

from __future__ import annotations

import argparse
import io
import math
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._records import Json, RecordError, printable, run_record, write_whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

__all__: list[str] = []

_OURS = "solgemm"
_PEERS = ("cublas", "cublaslt", "dense")
_LINES: dict[str, dict[str, Any]] = {
    _OURS: {"label": "solgemm", "color": "#0072b2", "marker": "o", "zorder": 3},
    "cublas": {"label": "cuBLAS", "color": "#e69f00", "marker": "s"},
    "cublaslt": {"label": "best of cuBLASLt", "color": "#009e73", "marker": "^"},
    "dense": {"label": "solgemm, dense", "color": "#cc79a7", "marker": "D"},
    "floor": {"label": "floor", "color": "0.4", "linestyle": "--"},
}
# Up to here time hardly grows with M, and one scale for all cases would hide the differences.
_LARGEST_SMALL_M = 256
_MOST_SWEEPS = 64
_LONGEST_NAME = 60


@dataclass
class _Sweep:
    """One shape's cases in one record."""

    title: str
    latencies: dict[int, dict[str, float]] = field(default_factory=dict)  # by M and contender
    modelled_floors: set[int] = field(default_factory=set)


def _read(path: Path) -> list[_Sweep]:
    with run_record(path) as record:
        return _sweeps(record)


def _title(record: Json, case: Json) -> str:
    parts = [f"N = {case['n']}", f"K = {case['k']}", case["dtype"]]
    parts += [f"{case['out_dtype']} output"] if case["out_dtype"] != case["dtype"] else []
    parts += [case["epilogue"]] if case["epilogue"] != "none" else []
    parts += [f"{case['weights']} weights"] if case["weights"] != "dense" else []
    parts += ["in a CUDA graph"] if record["protocol"]["mode"] == "graph" else []
    parts += ["CHECKS FAILED"] if not record["passed"] else []
    parts += ["INCOMPLETE"] if not record["complete"] else []
    name, *parts = (printable(part[:_LONGEST_NAME]) for part in (record["device"]["name"], *parts))
    return f"{name}: {', '.join(parts)}"


def _sweeps(record: Json) -> list[_Sweep]:
    sweeps: dict[str, _Sweep] = {}
    for case in record["cases"]:
        title = _title(record, case)
        sweep = sweeps.setdefault(title, _Sweep(title))
        m, timings = case["m"], case["timings"]
        names = [_OURS, *(name for name in _LINES if name in timings)]
        sweep.latencies[m] = {name: float(timings[name]["median_us"]) for name in names}
        if not all(1e-3 <= latency <= 1e12 for latency in sweep.latencies[m].values()):
            raise ValueError(f"a latency at M = {m} is not a positive number that a clock can give")
        if timings.get("floor", {}).get("modelled"):
            sweep.modelled_floors.add(m)
    return list(sweeps.values())


def _draw_latencies(axes: Axes, sweep: _Sweep, sizes: list[int]) -> None:
    for name, line in _LINES.items():
        timed = [m for m in sizes if name in sweep.latencies[m]]
        if not timed:
            continue
        label = line["label"]
        if name == "floor" and (modelled := sweep.modelled_floors.intersection(timed)):
            label += (
                " (modelled)" if modelled == set(timed) else f" (modelled from {min(modelled)})"
            )
        latencies = [sweep.latencies[m][name] for m in timed]
        axes.plot(timed, latencies, markersize=3, **{"marker": "_", **line, "label": label})
    axes.set(xlabel="M", ylabel="latency (µs)")
    axes.grid(alpha=0.3)
    low, high = axes.get_ylim()
    axes.set_ylim(top=high + (high - low) / 4)  # room for the legend
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def _draw_speedups(axes: Axes, sweep: _Sweep, peers: list[str]) -> None:
    sizes = sorted(sweep.latencies)
    width = 0.8 / len(peers)
    for index, peer in enumerate(peers):
        ratios = {
            place: sweep.latencies[m][peer] / sweep.latencies[m][_OURS]
            for place, m in enumerate(sizes)
            if peer in sweep.latencies[m]
        }
        mean = statistics.geometric_mean(ratios.values())
        axes.bar(
            [place - 0.4 + (index + 0.5) * width for place in ratios],
            [ratio - 1 for ratio in ratios.values()],
            width,
            bottom=1,
            color=_LINES[peer]["color"],
            label=f"over {_LINES[peer]['label']} (geometric mean {mean:.3f})",
        )
    axes.axhline(1, color="black", linewidth=0.8)
    labelled = range(0, len(sizes), math.ceil(len(sizes) / 64))
    axes.set_xticks(labelled, [str(sizes[place]) for place in labelled], rotation=90, size="small")
    axes.set(xlabel="M", ylabel="speed-up")
    axes.margins(x=0.01, y=0.25)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False, fontsize="small", ncols=2, loc="upper left")


def _draw_sweep(figure: SubFigure, sweep: _Sweep) -> None:
    sizes = sorted(sweep.latencies)
    small = [m for m in sizes if m <= _LARGEST_SMALL_M]
    ranges = [part for part in (small, sizes[len(small) :]) if part]
    peers = [peer for peer in _PEERS if any(peer in case for case in sweep.latencies.values())]
    grid = figure.add_gridspec(2 if peers else 1, len(ranges), width_ratios=[2, 1][: len(ranges)])
    figure.suptitle(sweep.title, parse_math=False)
    for column, part in enumerate(ranges):
        _draw_latencies(figure.add_subplot(grid[0, column]), sweep, part)
    if peers:
        _draw_speedups(figure.add_subplot(grid[1, :]), sweep, peers)


def _draw(sweeps: list[_Sweep]) -> Figure:
    if len(sweeps) > _MOST_SWEEPS:
        raise RecordError(f"one picture holds {_MOST_SWEEPS} shapes, and these are {len(sweeps)}")
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError as error:
        raise RecordError("plotting needs matplotlib: pip install 'solgemm[plot]'") from error
    figure = Figure(figsize=(10, 6 * len(sweeps)), layout="constrained")
    grid = figure.add_gridspec(len(sweeps), 1)
    for row, sweep in enumerate(sweeps):
        _draw_sweep(figure.add_subfigure(grid[row]), sweep)
    return figure


def _picture(figure: Figure, path: Path) -> bytes:
    kind = path.suffix.removeprefix(".").lower()
    if kind not in figure.canvas.get_supported_filetypes():
        raise RecordError(f"{path} does not end in a picture's suffix, such as .png, .svg or .pdf")
    picture = io.BytesIO()
    try:
        figure.savefig(picture, format=kind, dpi=120)
    except (OSError, RuntimeError, ValueError) as error:
        raise RecordError(f"cannot write {path}: {error}") from error
    return picture.getvalue()


def _main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m solgemm.plot", description=__doc__)
    parser.add_argument(
        "records", nargs="+", type=Path, metavar="RECORD", help="from `solgemm bench --json`"
    )
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="a .png, .svg or .pdf"
    )
    options = parser.parse_args(arguments)
    try:
        figure = _draw([sweep for path in options.records for sweep in _read(path)])
        write_whole(options.output, _picture(figure, options.output), options.records)
    except RecordError as error:
        sys.exit(f"solgemm.plot: {error}")


if __name__ == "__main__":
    _main()
