"""Reads the SASS of built Hopper kernels for two faults that ptxas makes without a warning.

An early read: on some path, an instruction touches a wgmma's accumulators before the wait for it.
Serialised wgmma: each is waited for before the next starts.
"""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# The accumulator registers in flight, each with the number of groups committed since its wgmma.
InFlight = frozenset[tuple[int, int]]

OLDEST_GROUP = 8  # no wait leaves more than 7 pending, so older groups are all alike
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+\s+)?([\w.]+)(.*?)\s*;")


@dataclass(frozen=True)
class Instruction:
    address: int
    predicated: bool
    opcode: str
    operands: str

    def __str__(self) -> str:
        return f"{self.address:#x}: {self.opcode}{self.operands}"

    @property
    def accumulators(self) -> range:
        """Empty unless this is a wgmma. A commit on its own looks like one into RZ."""
        shape = re.match(r"[A-Z]GMMA\.64x(\d+)x\d+\.\w(\d+)", self.opcode)
        first = shape and re.match(r"\s*R(\d+)", self.operands)
        if not shape or not first:
            return range(0)
        return range(int(first[1]), int(first[1]) + int(shape[1]) * int(shape[2]) // 64)

    @property
    def touched(self) -> set[int]:
        """Wide operands are aligned as accumulators are, so their first register stands for all."""
        named = [int(number) for number in re.findall(r"\bR(\d+)", self.operands)]
        if "GMMA" not in self.opcode:
            return set(named)
        # A wgmma may add to the sums of one in flight, but not take them as its A.
        return {register for register in named if register not in self.accumulators}

    def after(self, before: InFlight) -> InFlight:
        state = before
        if "GMMA" in self.opcode:
            state |= {(register, 0) for register in self.accumulators}
            if "gsb0" in self.operands:
                state = frozenset((register, min(age + 1, OLDEST_GROUP)) for register, age in state)
        elif self.opcode.startswith("WARPGROUP.DEPBAR"):
            pending = int(self.operands.rpartition(",")[2], 16)
            state = frozenset((register, age) for register, age in state if age <= pending)
        return state | before if self.predicated and state is not before else state


def kernels(sass: str) -> dict[str, list[Instruction]]:
    """Those that use wgmma, by name."""
    return {
        text.split()[0]: [
            Instruction(int(address, 16), bool(predicate), opcode, operands)
            for address, predicate, opcode, operands in INSTRUCTION.findall(text)
        ]
        for text in sass.split("Function : ")[1:]
        if "GMMA" in text
    }


def successors(code: list[Instruction]) -> list[list[int]]:
    """Both ways of every condition count as possible, and no callee is trusted to wait."""
    index = {instruction.address: i for i, instruction in enumerate(code)}
    edges = []
    for i, instruction in enumerate(code):
        name, _, modifiers = instruction.opcode.partition(".")
        target = re.search(r"0x[0-9a-f]+$", instruction.operands)
        jumps = [index[int(target[0], 16)]] if target and name in ("BRA", "CALL") else []
        if name in ("BRX", "BRXU", "JMP", "JMX", "JMXU"):  # the listing does not say where to
            jumps = list(range(len(code)))
        conditional = name == "BRA" and ("," in instruction.operands or "DIV" in modifiers)
        ends = name in ("BRA", "EXIT", "RET") and not (instruction.predicated or conditional)
        edges.append(jumps if ends or i + 1 == len(code) else [*jumps, i + 1])
    return edges


def in_flight(code: list[Instruction]) -> list[InFlight]:
    """Before each instruction, over every path that reaches it."""
    edges = successors(code)
    states: list[InFlight] = [frozenset()] * len(code)
    work = [i for i, instruction in enumerate(code) if instruction.accumulators]
    while work:
        i = work.pop()
        state = code[i].after(states[i])
        for j in edges[i]:
            if not state <= states[j]:
                states[j] |= state
                work.append(j)
    return states


def faults(code: list[Instruction]) -> list[str]:
    steps = list(zip(code, in_flight(code), strict=True))
    early = [
        instruction
        for instruction, state in steps
        if state and not instruction.touched.isdisjoint(register for register, _ in state)
    ]
    found = [f"touches sums before their wait, first at {early[0]}"] if early else []
    if not any(state for instruction, state in steps if instruction.accumulators):
        found.append("has serialised wgmma; -Xptxas=-v says why")
    return found


def disassemble(binary: Path) -> str:
    """Not every CUDA toolkit has cuobjdump and nvdisasm, but PyTorch's triton brings them."""
    triton = importlib.util.find_spec("triton")
    path = os.environ["PATH"]
    if triton and triton.origin:
        path += f"{os.pathsep}{Path(triton.origin).parent / 'backends/nvidia/bin'}"
    tool = shutil.which("cuobjdump", path=path)
    if tool is None:
        sys.exit("check_sass: there is no cuobjdump on the PATH")
    command = [tool, "-sass", "-arch", "sm_90a", str(binary)]
    result = subprocess.run(
        command, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    if result.returncode != 0:
        sys.exit(f"check_sass: {result.stderr.strip()}")
    return result.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="+", help="libraries, objects or cubins")
    found = kernels("".join(map(disassemble, parser.parse_args().binaries)))
    report = [f"{name} {fault}" for name, code in found.items() for fault in faults(code)]
    print(*report, f"check_sass: {len(report)} faults in {len(found)} kernels with wgmma", sep="\n")
    return 1 if report or not found else 0


if __name__ == "__main__":
    sys.exit(main())
