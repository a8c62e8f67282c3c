"""Compiles every family of kernels with the newest CUDA 13, strictly, and checks the SASS.

The compiler comes from NVIDIA's packages on PyPI, and stays in this Python environment's folder.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import fetch

ROOT = Path(__file__).resolve().parent.parent
NEWEST = "13.5.1"


def run(*command: object) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stdout}check_newest_cuda: this failed: {' '.join(words)}")
    return result.stdout


def cuda_objects(build: Path, flag: str = "") -> list[Path]:
    """Of the library's and the tool's CUDA sources that get this flag, relative to the build."""
    entries = json.loads((build / "compile_commands.json").read_bytes())
    objects = (
        Path(entry["directory"], re.findall(r" -o (\S+)", entry["command"])[0])
        for entry in entries
        if entry["file"].endswith(".cu") and flag in entry["command"]
    )
    return [path.relative_to(build) for path in objects]


def names_in_kernels(path: Path) -> set[str]:
    """The templates, policies and types that an object file's kernels are made of."""
    stubs = re.findall(r"__device_stub__(\w+?)\(", run("nm", "--demangle", path))
    return set(re.findall(r"\b[A-Za-z_][\w:]*", run("c++filt", *(f"_{stub}" for stub in stubs))))


def sample(finished: Path, objects: list[Path]) -> list[Path]:
    """Small object files that use every such name between them, whatever the files are called."""
    names = {path: names_in_kernels(finished / path) for path in objects}
    chosen = sorted(objects, key=lambda path: (finished / path).stat().st_size, reverse=True)
    for path in chosen.copy():
        if names[path] <= {name for other in chosen if other != path for name in names[other]}:
            chosen.remove(path)
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build/newest-cuda", help="to make")
    parser.add_argument(
        "--sample",
        type=Path,
        metavar="BUILD",
        help="a finished build, by whose object files a few of Hopper's sources are chosen",
    )
    parser.add_argument("--archs", default="90a;100a", help="as SOLGEMM_GPU_ARCHS, with 90a")
    parser.add_argument("--version", default=NEWEST, help="of the package cuda-toolkit")
    parser.add_argument("--toolkits", type=Path, default=Path(sys.prefix), help="where to install")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()

    toolkit = fetch.cuda(args.toolkits.resolve(), args.version)
    build = args.build.resolve() / args.version
    options = {
        "CUDAToolkit_ROOT": toolkit,
        "CMAKE_CUDA_COMPILER": toolkit / "bin/nvcc",
        "SOLGEMM_CUDA": "ON",
        "SOLGEMM_STRICT": "ON",
        "SOLGEMM_BUILD_TESTS": "OFF",
        "SOLGEMM_GPU_ARCHS": args.archs,
    }
    run("cmake", "-GNinja", "-S", ROOT, "-B", build, *(f"-D{k}={v}" for k, v in options.items()))
    objects = cuda_objects(build)
    if args.sample:
        hopper = cuda_objects(build, "compute_90a")  # which take most of a build
        objects = [*sample(args.sample, hopper), *(it for it in objects if it not in hopper)]
    print(f"CUDA {args.version} compiles:", *objects, sep="\n  ", flush=True)
    run("cmake", "--build", build, "--parallel", args.jobs, "--target", *objects, "--", "-k0")
    check_sass = ROOT / "scripts/check_sass.py"
    print(run(sys.executable, check_sass, *(build / it for it in objects)), end="")


if __name__ == "__main__":
    main()
