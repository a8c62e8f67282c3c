"""Both checks of scripts/check_sass.py can fail."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
SCRIPT = HERE.parents[1] / "scripts" / "check_sass.py"
script = runpy.run_path(str(SCRIPT))

MMA = "HGMMA.64x16x16.F32.BF16 R24, R4, gdesc[UR4], R24"
GROUP = f"{MMA}; {MMA}, gsb0"
OTHER_GROUP = GROUP.replace("R24", "R40")
COMMIT = "HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ, !UPT, gsb0"
WAIT_0, WAIT_1 = (f"WARPGROUP.DEPBAR.LE gsb0, 0x{pending}" for pending in (0, 1))
READ = "FADD R0, R31, R1"


def faults_in(sass):
    return {name: script["faults"](code) for name, code in script["kernels"](sass).items()}


def faults_of(program):
    """Instruction i lies at 0x10 * i."""
    lines = [f"/*{16 * i:04x}*/ {text.strip()} ;" for i, text in enumerate(program.split(";"))]
    return faults_in("\n".join(["Function : planted", *lines]))["planted"]


@pytest.mark.parametrize(
    ("program", "address"),
    [
        (f"{GROUP}; {READ}; {WAIT_0}", 0x20),
        (f"{GROUP}; STS.128 [R2], R28; {WAIT_0}", 0x20),
        (f"{GROUP}; MOV R24, RZ; {WAIT_0}", 0x20),
        (f"{GROUP}; HGMMA.64x8x16.F32.BF16 R40, R28, gdesc[UR4], R40; {WAIT_0}", 0x20),
        (f"{GROUP}; {WAIT_1}; @P0 BRA 0x0; {READ}; {WAIT_0}", 0x40),
        (f"{MMA}; {MMA}; {WAIT_0}; {READ}", 0x30),  # never committed
        (f"{GROUP}; @P0 {WAIT_0}; {READ}", 0x30),
        (f"{GROUP}; @P0 BRA 0x40; {WAIT_0}; {READ}", 0x40),
        (f"{GROUP}; BRA P1, 0x50; {READ}; NOP; {WAIT_0}", 0x30),
        (f"{GROUP}; BRX R2 -0x30; {WAIT_0}; {READ}", 0x40),
        (f"{GROUP}; CALL.REL.NOINC 0x50; {WAIT_0}; EXIT; {READ}; RET.REL.NODEC R2 0x0", 0x50),
        (f"{READ}; {GROUP}; {WAIT_1}; @P0 BRA 0x0; {WAIT_0}", 0x0),  # in the next iteration
    ],
)
def test_finds_an_early_read(program, address):
    (fault,) = faults_of(program)
    assert f"before their wait, first at {address:#x}:" in fault


@pytest.mark.parametrize(
    "program",
    [
        f"{GROUP}; {WAIT_1}; @P0 BRA 0x0; {WAIT_0}; {READ}",
        f"{GROUP}; FADD R0, R32, R23; PRMT R8, R4, UR24, R9; {WAIT_0}",
        f"{GROUP}; {OTHER_GROUP}; {WAIT_1}; {READ}; {WAIT_0}",
        f"{MMA}; {MMA}; {COMMIT}; {WAIT_0}; {READ}",
        f"{GROUP}; BRA 0x50; {READ}; EXIT; {WAIT_0}; BRA 0x30",
    ],
)
def test_passes_reads_that_wait(program):
    assert faults_of(program) == []


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    if shutil.which("nvcc") is None:
        pytest.skip("needs nvcc")
    path = tmp_path_factory.mktemp("sass") / "examples.fatbin"
    gencode = "-gencode=arch=compute_90a,code=sm_90a"
    subprocess.run(["nvcc", gencode, "-fatbin", HERE / "examples.cu", "-o", path], check=True)
    return path


def test_fails_on_what_ptxas_serialised(compiled):
    result = subprocess.run([sys.executable, SCRIPT, compiled], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "serialised has serialised wgmma; -Xptxas=-v says why",
        "check_sass: 1 faults in 2 kernels with wgmma",
    ]


def test_fails_on_real_code_without_its_last_wait(compiled):
    sass = script["disassemble"](compiled).replace("gsb0, 0x0", "gsb0, 0x1")
    (fault,) = faults_in(sass)["pipelined"]
    assert "STG" in fault
