#!/usr/bin/env python3
"""Builds the wheel, and runs the example from it in a fresh environment outside the checkout.

The wheel is built against this Python's PyTorch and tried with the oldest that it serves.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_TORCH = "torch==2.10.*"


def run(*command: str | Path, folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run(command, cwd=folder, env=environment, check=False).returncode != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default=OLDEST_TORCH, help="default: %(default)s")
    parser.add_argument("--archs", help="SOLGEMM_GPU_ARCHS; 80 alone builds fastest")
    options = parser.parse_args()
    settings = [f"-Ccmake.define.SOLGEMM_GPU_ARCHS={options.archs}"] if options.archs else []

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # By way of the source archive, so that a file missing from it fails here too.
        build = ("-m", "build", "--no-isolation", "--skip-dependency-check", "--outdir", folder)
        run(sys.executable, *build, *settings, ROOT, folder=folder)
        (wheel,) = folder.glob("*.whl")
        if "-py3-none-linux_" not in wheel.name:
            sys.exit(f"{wheel.name} is not one wheel for every Python")

        venv.create(folder / "env", symlinks=True, with_pip=True)
        python = folder / "env" / "bin" / "python"
        install = ("-m", "pip", "install", "--quiet", "--no-compile")
        run(python, *install, wheel, options.torch, folder=folder)
        run(python, shutil.copy(ROOT / "examples" / "linear.py", folder), folder=folder)
        print(f"{wheel.name} runs with {options.torch}")


if __name__ == "__main__":
    main()
