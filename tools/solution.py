#!/usr/bin/env python3
"""Writes a self-contained SOL-ExecBench solution, made from the library's own sources."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import problems
import tuned_plans

if TYPE_CHECKING:
    from solgemm._records import RecordError, run_record, write_whole
else:  # without the rest of the package, which needs PyTorch
    sys.path.append(str(Path(__file__).resolve().parents[1] / "python" / "solgemm"))
    from _records import RecordError, run_record, write_whole

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "src"
INCLUDE_FOLDERS = (SOURCES, ROOT / "include")
ENTRY = ROOT / "tools" / "solution_entry.cpp"
# The entry calls the CUDA back end itself.
NOT_NEEDED = {
    "api.cpp",
    "cpu",
    "experts",
    "packing.cpp",
    "packing_survey.cpp",
    "no_cuda_backend.cpp",
}
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


class Target(NamedTuple):
    kernel: str  # its folder in src/kernels
    sources: tuple[str, ...]  # in that folder: the dense fp16 kernels
    hardware: str  # the harness's name for it


TARGETS = {
    "sm_100a": Target("blackwell", ("launch.cu",), "B200"),
    "sm_90a": Target("hopper", ("variants/f16_usual.cu", "variants/split_f16_usual.cu"), "LOCAL"),
}
DEFAULT_ARCH = "sm_100a"


def translation_units(target: Target) -> list[Path]:
    """The host code of the CUDA back end, and the target's fp16 kernels."""
    host = [
        p for p in SOURCES.rglob("*.cpp") if NOT_NEEDED.isdisjoint(p.relative_to(SOURCES).parts)
    ]
    kernels = [SOURCES / "kernels" / target.kernel / source for source in target.sources]
    return [ENTRY, *sorted(host), *kernels]


def find_include(name: str, includer: Path) -> Path:
    for folder in (includer.parent, *INCLUDE_FOLDERS):
        if (folder / name).is_file():
            return (folder / name).resolve()
    raise FileNotFoundError(f"{includer.relative_to(ROOT)} includes {name}, which does not exist")


def staged_path(path: Path) -> Path:
    """The harness has one include folder, so ours are laid over each other."""
    folder = next((f for f in INCLUDE_FOLDERS if path.is_relative_to(f)), path.parent)
    return path.relative_to(folder)


def collect_sources(target: Target) -> dict[str, str]:
    units = translation_units(target)
    sources = {}
    pending = list(units)
    while pending:
        path = pending.pop()
        name = staged_path(path).as_posix()
        if name not in sources:
            sources[name] = path.read_text(encoding="utf-8")
            pending += [find_include(header, path) for header in INCLUDE.findall(sources[name])]
    # The harness compiles only what lies at the top.
    for unit in map(staged_path, units):
        if len(unit.parts) > 1:
            sources["_".join(unit.parts)] = f'#include "{unit.as_posix()}"\n'
    return sources


def make_solution(problem: str, arch: str, plans: str | None = None) -> dict[str, Any]:
    target = TARGETS[arch]
    sources = collect_sources(target)
    if plans:
        sources["solution_plans.h"] = plans
    macros = ("WITH_CUDA", f"WITH_{target.kernel.upper()}", "ONLY_F16")
    flags = ["-std=c++20", "-O3", "-DNDEBUG", *(f"-DSOLGEMM_{macro}" for macro in macros)]
    gencode = f"-gencode=arch=compute_{arch.removeprefix('sm_')},code={arch}"
    return {
        "name": f"solgemm_{arch}",
        "definition": problem,
        "author": "solgemm",
        "description": f"solgemm's {target.kernel.capitalize()} kernel, one launch per call.",
        "spec": {
            "languages": ["cuda_cpp"],
            "target_hardware": [target.hardware],
            "entry_point": f"{ENTRY.name}::run",
            "destination_passing_style": True,
            # All three are given, because the defaults add --use_fast_math and -lcuda.
            "compile_options": {"cflags": flags, "cuda_cflags": [*flags, gencode], "ld_flags": []},
        },
        "sources": [
            {"path": path, "content": content} for path, content in sorted(sources.items())
        ],
    }


def make_tuned_solution(path: Path) -> tuple[str, str, dict[str, Any]]:
    """The problem, the architecture and the solution, with the record's fastest plans."""
    with run_record(path, "tune") as record:
        problem, device = record["problem"], record["device"]
        arch = f"sm_{device.get('compute_capability')}a"
        if problem not in problems.NAMES:
            raise RecordError(f"{path} does not hold all the cases of one of the eight problems")
        if arch not in TARGETS:
            raise RecordError(f"{path}: there is no solution for its GPU, {device['name']}")
        for case in record["cases"]:
            if not tuned_plans.has_right_bits(case):
                raise RecordError(f"{path}: the plans of M = {case['m']} failed their checks")
            if not case["plan"].startswith(TARGETS[arch].kernel):
                raise RecordError(f"{path}: M = {case['m']} ran on a kernel that no solution has")
        plans = tuned_plans.header(record["cases"])
    return problem, arch, make_solution(problem, arch, plans)


def add_problem_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--problem",
        type=problems.full_name,
        choices=problems.NAMES,
        metavar="NAME",
        help=f"any of %(choices)s, or its number; default: {problems.DEFAULT}",
    )


def write_solution(output: Path, problem: str | None, arch: str | None, plans: Path | None) -> None:
    if plans:
        tuned_problem, tuned_arch, solution = make_tuned_solution(plans)
        if problem not in (None, tuned_problem) or arch not in (None, tuned_arch):
            raise RecordError(f"{plans} is a record of {tuned_problem} on {tuned_arch}")
        problem, arch = tuned_problem, tuned_arch
    else:
        problem, arch = problem or problems.DEFAULT, arch or DEFAULT_ARCH
        solution = make_solution(problem, arch)
    output.parent.mkdir(parents=True, exist_ok=True)
    write_whole(output, (json.dumps(solution, indent=2) + "\n").encode(), [plans] if plans else [])
    print(f"wrote {output} for {problem} on {arch}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", type=str.lower, choices=TARGETS, help=f"default: {DEFAULT_ARCH}")
    add_problem_option(parser)
    parser.add_argument(
        "--plans",
        type=Path,
        metavar="RECORD",
        help="take the problem, the GPU and the fastest plans from a record of `solgemm tune`",
    )
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "build" / "solution.json")
    options = parser.parse_args()
    try:
        write_solution(options.output, options.problem, options.arch, options.plans)
    except RecordError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"cannot write {options.output}: {error}")


if __name__ == "__main__":
    main()
