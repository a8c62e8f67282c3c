"""The folders of src/ include one another in one direction only, and one of them has all PTX."""

import re
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"

# A file belongs to the first entry that its path starts with. It may include files of its own
# layer and of earlier ones. docs/architecture.md says what each layer is for.
LAYERS = [
    ("kernels/ptx/",),
    ("divisor.h", "error.h", "host_device.h", "integers.h"),
    ("formats/",),
    ("activations.h", "epilogue.h", "gpu.", "launch.h", "operand.", "problem.", "sm_limit.h"),
    ("experts/layer.", "experts/slots.h", "experts/top_k.h"),
    ("plan/",),
    ("experts/backend.h",),
    ("kernels/cuda_check.h", "kernels/driver.h", "kernels/shared_memory."),
    ("kernels/schedule/",),
    ("kernels/pipeline/",),
    ("kernels/tokens/",),
    ("kernels/weights/",),
    ("kernels/epilogue/",),
    ("kernels/launch_tiled.", "kernels/tiled_params.h"),
    ("kernels/hopper/",),
    ("kernels/blackwell/",),
    ("kernels/portable/",),
    ("kernels/experts/",),
    ("cpu/",),
    ("api.cpp", "cuda_backend.", "no_cuda_backend.cpp", "packing"),
]
INCLUDE = re.compile(r'^\s*#\s*include\s+"(?!solgemm/)([^"]+)"', re.MULTILINE)
PTX = re.compile(r"\basm\b\s*(volatile\b\s*)?\(|\bcuda::ptx::|\bextern __shared__")


def library():
    return {
        path.relative_to(SOURCES).as_posix(): path.read_text(encoding="utf-8")
        for path in SOURCES.rglob("*")
        if path.suffix in (".h", ".cpp", ".cu", ".cuh")
    }


def layer_of(name):
    found = [index for index, starts in enumerate(LAYERS) if name.startswith(starts)]
    assert found, f"{name} is in no layer: add it to LAYERS, or include it by its path from src/"
    return found[0]


def backward_includes(files):
    return [
        (name, header)
        for name, text in files.items()
        for header in INCLUDE.findall(text)
        if layer_of(header) > layer_of(name)
    ]


def test_no_file_includes_a_later_layer():
    assert backward_includes(library()) == []


def test_a_backward_include_is_found():
    files = {"plan/a.h": '#include "formats/b.h"\n#include "kernels/hopper/c.cuh"\n'}
    assert backward_includes(files) == [("plan/a.h", "kernels/hopper/c.cuh")]


def test_all_ptx_is_in_the_folder_that_the_emulator_replaces():
    folders = {Path(name).parent.as_posix() for name, text in library().items() if PTX.search(text)}
    assert folders == {"kernels/ptx"}
