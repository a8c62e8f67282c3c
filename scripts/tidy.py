"""Runs clang-tidy on C++ and CUDA sources: a .cu file once for the host and once per architecture.

clang cannot read nvcc's flags, so only the include paths and macros are taken from the build.
"""

import argparse
import importlib.util
import json
import re
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def preprocessor_flags(command: str) -> list[str]:
    words = shlex.split(command.replace("-isystem=", "-isystem").replace("-isystem ", "-isystem"))
    return [word for word in words if word.startswith(("-I", "-D", "-isystem"))]


def flags_outside_the_build() -> list[str]:
    """For sources that this configuration does not compile, such as the SOL-ExecBench entry."""
    torch = importlib.util.find_spec("torch")
    system = [Path(sysconfig.get_path("include"))]
    if torch and torch.origin:
        include = Path(torch.origin).parent / "include"
        system += [include, include / "torch/csrc/api/include"]
    ours = [f"-I{ROOT / folder}" for folder in ("include", "src", "cli")]
    return [*ours, *(f"-isystem{path}" for path in system)]


def cuda_root(build: Path) -> Path | None:
    cache = (build / "CMakeCache.txt").read_text()
    found = re.search(r"^SOLGEMM_CUDA_BIN_DIR:\w+=(.+)$", cache, re.MULTILINE)
    return Path(found[1]).parent if found else None


def passes(source: Path, command: str | None, cuda: Path | None) -> list[list[str]]:
    """The compiler flags of each pass over one source."""
    flags = preprocessor_flags(command) if command else flags_outside_the_build()
    if cuda:
        flags += [f"-isystem{cuda / 'include'}", f"-isystem{cuda / 'include/cccl'}"]
    if source.suffix == ".c":
        return [flags]
    flags.append("-std=c++20")
    if source.suffix != ".cu":
        return [flags]
    flags += ["-xcuda", f"--cuda-path={cuda}", "-Wno-unknown-cuda-version"]
    archs = sorted(set(re.findall(r"arch=(?:compute|sm)_(\w+)", command or "")))
    return [[*flags, "--cuda-host-only"]] + [
        [*flags, "--cuda-device-only", f"--cuda-gpu-arch=sm_{arch}"] for arch in archs
    ]


def is_clean(source: Path, flags: list[str]) -> bool:
    result = subprocess.run(
        ["clang-tidy-22", "--quiet", source, "--", *flags], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(f"{source} ({flags[-1]}):\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+", help="headers are read through includes")
    args = parser.parse_args()

    database = json.loads((args.build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in database}
    cuda = cuda_root(args.build)
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = [
            pool.submit(is_clean, source, flags)
            for source in args.sources
            if source.suffix in (".c", ".cpp", ".cu")
            for flags in passes(source, commands.get(source.resolve()), cuda)
        ]
    failed = sum(not run.result() for run in runs)
    print(f"clang-tidy: {failed} of {len(runs)} passes found something")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
