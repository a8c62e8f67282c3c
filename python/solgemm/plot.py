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
    from matplotlib.collections import PathCollection
    from matplotlib.colors import Normalize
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
_MOST_DETAILED_SWEEPS = 4
_MOST_SWEEPS = 256
_LONGEST_NAME = 60
# Sizes are in inches. Margins are fixed, as matplotlib's constrained layout can run for ever.
_SWEEP_HEIGHT = 6
_ROW_HEIGHT = 0.2
_LETTER_WIDTH = 0.075


@dataclass
class _Sweep:
    """One shape's cases in one record."""

    device: str
    shape: str
    options: tuple[str, ...]
    latencies: dict[int, dict[str, float]] = field(default_factory=dict)  # by M and contender
    modelled_floors: set[int] = field(default_factory=set)

    @property
    def title(self) -> str:
        return f"{self.device}: {', '.join((self.shape, *self.options))}"

    def speedups(self, peer: str) -> dict[int, float]:
        """By M, in order."""
        cases = sorted(self.latencies.items())
        return {m: case[peer] / case[_OURS] for m, case in cases if peer in case}


def _read(path: Path) -> list[_Sweep]:
    with run_record(path) as record:
        return _sweeps(record)


def _empty_sweep(record: Json, case: Json) -> _Sweep:
    parts = [case["dtype"]]
    parts += [f"{case['out_dtype']} output"] if case["out_dtype"] != case["dtype"] else []
    parts += [case["epilogue"]] if case["epilogue"] != "none" else []
    parts += [f"{case['weights']} weights"] if case["weights"] != "dense" else []
    parts += ["in a CUDA graph"] if record["protocol"]["mode"] == "graph" else []
    parts += ["CHECKS FAILED"] if not record["passed"] else []
    parts += ["INCOMPLETE"] if not record["complete"] else []
    device = printable(record["device"]["name"][:_LONGEST_NAME])
    return _Sweep(device, f"N = {case['n']}, K = {case['k']}", tuple(parts))


def _sweeps(record: Json) -> list[_Sweep]:
    sweeps: dict[str, _Sweep] = {}
    for case in record["cases"]:
        empty = _empty_sweep(record, case)
        sweep = sweeps.setdefault(empty.title, empty)
        m, timings = case["m"], case["timings"]
        names = [_OURS, *(name for name in _LINES if name in timings)]
        sweep.latencies[m] = {name: float(timings[name]["median_us"]) for name in names}
        if not all(1e-3 <= latency <= 1e12 for latency in sweep.latencies[m].values()):
            raise ValueError(f"a latency at M = {m} is not a positive number that a clock can give")
        if timings.get("floor", {}).get("modelled"):
            sweep.modelled_floors.add(m)
    return list(sweeps.values())


def _peers(sweeps: list[_Sweep]) -> list[str]:
    return [peer for peer in _PEERS if any(sweep.speedups(peer) for sweep in sweeps)]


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
    places = {m: place for place, m in enumerate(sizes)}
    width = 0.8 / len(peers)
    for index, peer in enumerate(peers):
        ratios = sweep.speedups(peer)
        mean = statistics.geometric_mean(ratios.values())
        axes.bar(
            [places[m] - 0.4 + (index + 0.5) * width for m in ratios],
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
    peers = _peers([sweep])
    margins: dict[str, Any] = {"left": 0.08, "right": 0.98, "bottom": 0.13, "top": 0.92}
    widths = [2, 1][: len(ranges)]
    rows = 2 if peers else 1
    grid = figure.add_gridspec(rows, len(ranges), width_ratios=widths, hspace=0.3, **margins)
    figure.suptitle(sweep.title, parse_math=False)
    for column, part in enumerate(ranges):
        _draw_latencies(figure.add_subplot(grid[0, column]), sweep, part)
    if peers:
        _draw_speedups(figure.add_subplot(grid[1, :]), sweep, peers)


def _draw_details(figure: Figure, sweeps: list[_Sweep]) -> None:
    figure.set_size_inches(10, _SWEEP_HEIGHT * len(sweeps))
    grid = figure.add_gridspec(len(sweeps), 1)
    for row, sweep in enumerate(sweeps):
        _draw_sweep(figure.add_subfigure(grid[row]), sweep)


def _title_and_labels(sweeps: list[_Sweep]) -> tuple[str, list[str]]:
    """What all the sweeps have in common, and the rest of each one's name."""
    names = [(sweep.device, sweep.shape, *sweep.options) for sweep in sweeps]
    common = [part for part in names[0] if all(part in name for name in names)]
    labels = [", ".join(part for part in name if part not in common) for name in names]
    return ", ".join(common), labels


def _draw_rows(axes: Axes, rows: list[dict[int, float]], colours: Normalize) -> PathCollection:
    points = [(value, row, m) for row, values in enumerate(rows) for m, value in values.items()]
    values, places, sizes = zip(*points, strict=True)
    axes.set_yticks([])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.hlines(
        range(len(rows)), 0, 1, transform=axes.get_yaxis_transform(), color="0.9", linewidth=0.8
    )
    axes.tick_params(axis="x", top=True, labeltop=True, labelsize="small")
    axes.grid(axis="x", alpha=0.3)
    return axes.scatter(values, places, c=sizes, norm=colours, s=20, linewidths=0, zorder=3)


def _draw_overview(figure: Figure, sweeps: list[_Sweep]) -> None:
    """A row for each sweep and a dot for each case, whose colour is its M."""
    from matplotlib.colors import LogNorm

    title, labels = _title_and_labels(sweeps)
    peers = _peers(sweeps)
    left, top, bottom = 0.3 + _LETTER_WIDTH * max(map(len, labels)), 1.2, 1.2
    width, height = left + 4 * (1 + len(peers)), top + _ROW_HEIGHT * len(sweeps) + bottom
    figure.set_size_inches(width, height)
    figure.suptitle(title, y=1 - 0.1 / height, parse_math=False)
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.2 / width, 1 - top / height, 0.08)
    latencies, *speedups = figure.subplots(1, 1 + len(peers), squeeze=False)[0]

    sizes = sorted({m for sweep in sweeps for m in sweep.latencies})
    colours = LogNorm(sizes[0], max(sizes[-1], 2 * sizes[0]))
    ours = [{m: case[_OURS] for m, case in sweep.latencies.items()} for sweep in sweeps]
    dots = _draw_rows(latencies, ours, colours)
    latencies.set_xscale("log")
    latencies.set_title("solgemm's latency (µs)", size="medium")
    latencies.set_yticks(range(len(sweeps)), labels, size="small", parse_math=False)
    for axes, peer in zip(speedups, peers, strict=True):
        rows = [sweep.speedups(peer) for sweep in sweeps]
        _draw_rows(axes, rows, colours)
        axes.axvline(1, color="black", linewidth=0.8)
        mean = statistics.geometric_mean(ratio for row in rows for ratio in row.values())
        heading = f"speed-up over {_LINES[peer]['label']}\n(geometric mean {mean:.3f})"
        axes.set_title(heading, size="medium")

    place = (left / width, 0.55 / height, 3.6 / width, 0.12 / height)
    key = figure.colorbar(dots, figure.add_axes(place), orientation="horizontal", label="M")
    named = sizes if len(sizes) <= 8 else [sizes[0], sizes[len(sizes) // 2], sizes[-1]]
    key.set_ticks(named, labels=list(map(str, named)), size="small")
    key.minorticks_off()


def _draw(sweeps: list[_Sweep]) -> Figure:
    if len(sweeps) > _MOST_SWEEPS:
        raise RecordError(f"one picture holds {_MOST_SWEEPS} shapes, and these are {len(sweeps)}")
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError as error:
        raise RecordError("plotting needs matplotlib: pip install 'solgemm[plot]'") from error
    # Whatever the user's matplotlibrc says. The stubs lack this documented value.
    figure = Figure(layout="none")  # type: ignore[arg-type]
    draw = _draw_details if len(sweeps) <= _MOST_DETAILED_SWEEPS else _draw_overview
    draw(figure, sweeps)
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
