"""Fetches what a build lacks from its makers' packages on PyPI, and prints where it lies.

Nothing is installed into any Python environment. pip's own settings and cache apply.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

CUDA = "13.0.2"
COMPILER_PARTS = "cccl,crt,cudart,nvcc,nvvm"
TOOL_PARTS = "cublas,cupti"
_CUDA_ROOT = Path("nvidia/cu13")


def _fetched(folder: Path, *arguments: str, mend: Callable[[Path], None] | None = None) -> Path:
    """The folder appears only when it is whole."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, folder.name)
            pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet", "install"]
            pip += ["--no-compile", "--no-warn-conflicts", "--target", str(draft), *arguments]
            environment = os.environ | {"PIP_ROOT_USER_ACTION": "ignore"}  # a folder of our own
            if subprocess.run(pip, env=environment, stdout=sys.stderr, check=False).returncode != 0:
                sys.exit(f"pip could not fetch {arguments[-1]}")
            if mend:
                mend(draft)
            draft.rename(folder)
    return folder


def _add_links(folder: Path) -> None:
    """A wheel holds none, and CMake and nvcc look for these two."""
    (folder / _CUDA_ROOT / "lib/libcudart.so").symlink_to("libcudart.so.13")
    (folder / _CUDA_ROOT / "lib64").symlink_to("lib")


def cuda(parent: Path, version: str = CUDA, for_the_tool: bool = False) -> Path:
    parts = f"{COMPILER_PARTS},{TOOL_PARTS}" if for_the_tool else COMPILER_PARTS
    folder = parent / f"cuda-{version}{'-tool' if for_the_tool else ''}"
    return _fetched(folder, f"cuda-toolkit[{parts}]=={version}", mend=_add_links) / _CUDA_ROOT


def torch(parent: Path) -> Path:
    """For its headers and its stable library, so without the gigabytes that it depends on."""
    return _fetched(parent / "torch", "--no-deps", "torch>=2.10") / "torch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("cuda", "cuda-for-the-tool", "torch"))
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    folder = options.folder.resolve()
    print(torch(folder) if options.what == "torch" else cuda(folder, CUDA, options.what != "cuda"))


if __name__ == "__main__":
    main()
