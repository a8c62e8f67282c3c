#!/usr/bin/env python3
"""Installs the package as a user would, and runs it outside the checkout.

A fresh environment gets the oldest PyTorch that is served, and then the source archive by pip, with
the machine's CUDA toolkit hidden. That must fetch a compiler, build the GPU kernels and leave
PyTorch as it was.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OLDEST_TORCH = "torch==2.10.*"
HIDDEN = ("PYTHONPATH", "CUDA_HOME", "CUDA_PATH", "CUDACXX", "CUDAToolkit_ROOT", "LIBRARY_PATH")


def folders_with_nvcc() -> list[str]:
    folders = (*os.get_exec_path(), "/usr/local/cuda/bin")
    return [folder for folder in folders if shutil.which("nvcc", path=folder)]


def run(*command: str | Path, folder: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in HIDDEN}
    hidden = folders_with_nvcc()
    environment["PATH"] = os.pathsep.join(each for each in os.get_exec_path() if each not in hidden)
    result = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stdout}failed: {' '.join(map(str, command))}")
    return result.stdout


def has_fetched_kernels(build: Path) -> bool:
    commands = json.loads((build / "compile_commands.json").read_bytes())
    kernels = [each["command"] for each in commands if each["file"].endswith(".cu")]
    uses_the_machines = any("/usr/local/cuda" in each["command"] for each in commands)
    return bool(kernels) and not uses_the_machines and all("/fetched/" in each for each in kernels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default=OLDEST_TORCH, help="default: %(default)s")
    parser.add_argument("--archs", help="SOLGEMM_GPU_ARCHS; 80 alone builds fastest")
    options = parser.parse_args()
    settings = [f"-Ccmake.define.SOLGEMM_GPU_ARCHS={options.archs}"] if options.archs else []
    settings.append(f"-Ccmake.define.CMAKE_IGNORE_PATH={';'.join(folders_with_nvcc())}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # By way of the source archive, so that a file missing from it fails here too.
        build = ("-m", "build", "--sdist", "--no-isolation", "--skip-dependency-check")
        run(sys.executable, *build, "--outdir", folder, ROOT, folder=folder)
        (archive,) = folder.glob("*.tar.gz")

        venv.create(folder / "env", symlinks=True, with_pip=True)
        python = folder / "env" / "bin" / "python"
        pip = (python, "-m", "pip", "--disable-pip-version-check")
        run(*pip, "install", "--no-compile", options.torch, folder=folder)
        before = set(run(*pip, "freeze", folder=folder).splitlines())

        started = time.perf_counter()
        run(
            *pip,
            "wheel",
            "--no-deps",
            f"-Cbuild-dir={folder}/build",
            *settings,
            archive,
            folder=folder,
        )
        (wheel,) = folder.glob("*.whl")
        run(*pip, "install", wheel, folder=folder)
        seconds = time.perf_counter() - started
        faults = {
            "it is not one wheel for every Python": "-py3-none-linux_" not in wheel.name,
            "it has no kernels from a fetched compiler": not has_fetched_kernels(folder / "build"),
            "it fetched another PyTorch": (folder / "build/fetched/torch").exists(),
            "it changed other packages": not before
            <= set(run(*pip, "freeze", folder=folder).splitlines()),
        }
        if found := [fault for fault, holds in faults.items() if holds]:
            sys.exit(f"{wheel.name}: {'; '.join(found)}")
        run(python, shutil.copy(ROOT / "examples" / "linear.py", folder), folder=folder)
        run(python, "-m", "solgemm.check", "--toy", folder=folder)
        print(f"{wheel.name} took {seconds:.0f} s with no toolkit, and runs with {options.torch}")


if __name__ == "__main__":
    main()
