#!/usr/bin/env python3
"""Compiles and loads a solution as the SOL-ExecBench harness does. Needs nvcc, but no GPU."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch.utils import cpp_extension

if TYPE_CHECKING:
    from solgemm._records import RecordError, read_json
else:  # without the rest of the package, which needs to be built
    sys.path.append(str(Path(__file__).resolve().parents[1] / "python" / "solgemm"))
    from _records import RecordError, read_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solution", type=Path)
    path = parser.parse_args().solution
    try:
        solution: Any = read_json(path)
        spec, sources = solution["spec"], solution["sources"]
    except RecordError as error:
        sys.exit(str(error))
    except (KeyError, TypeError) as error:
        sys.exit(f"{path} is not a solution: {error!r}")

    # PyTorch looks for ninja on PATH, and this environment may not be the active one.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as folder:
        for source in sources:
            file = Path(folder, source["path"])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source["content"], encoding="utf-8")
        started = time.monotonic()
        module = cpp_extension.load(
            name="benchmark_kernel",
            sources=[str(p) for p in Path(folder).iterdir() if p.suffix in (".cpp", ".cu")],
            extra_cflags=spec["compile_options"]["cflags"],
            extra_cuda_cflags=spec["compile_options"]["cuda_cflags"],
            extra_ldflags=spec["compile_options"]["ld_flags"],
            extra_include_paths=[folder],
            build_directory=folder,
        )
    function = spec["entry_point"].split("::")[1]
    if not callable(getattr(module, function, None)):
        sys.exit(f"{path} compiles, but has no function {function}")
    print(f"{solution['name']} compiled and loaded in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
