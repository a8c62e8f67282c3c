#!/usr/bin/env python3
"""Plays `solgemm tune` on a B200 whose plans misbehave as $FAULTS says: {pattern: fault}."""

import argparse
import json
import os
import signal
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
import problems

FAULTS = json.loads(os.environ["FAULTS"])


def plans_of(m):
    """With their times. The first is the default, and the plain pairs are the fastest."""
    swapped = {f"blackwell-104x{m}x256-s3-c1": 50, f"blackwell-64x{m}x512-s4-c1": 48}
    plain = {f"blackwell-plain-208x{m}x64-s{stages}-c2": 47 - stages for stages in (5, 6, 7)}
    return swapped if m == 1 else swapped | plain if m < 200 else plain | swapped


def fault_of(plan):
    return next((fault for pattern, fault in FAULTS.items() if fnmatchcase(plan, pattern)), None)


def say(text):
    print(f"solgemm: {text}", file=sys.stderr, flush=True)


def fail(cause):
    say(cause)
    sys.exit(2)


def bits_of(plan):
    say(f"running {plan}")
    if fault_of(plan) == "faults":
        fail("an illegal instruction was encountered")
    if fault_of(plan) == "hangs":
        time.sleep(600)
    say(f"ran {plan}")
    return fault_of(plan) if fault_of(plan) in ("is wrong", "rounds otherwise") else "usual"


def allowed(m):
    left = {p: t for p, t in plans_of(m).items() if not any(fnmatchcase(p, w) for w in without)}
    return left or fail(f"--without leaves no plan for M={m}")


def run_case(m, n, k):
    plans = allowed(m)
    first = next(iter(plans))
    bits = bits_of(first)
    differing = ["the last row alone"] if bits_of(next(iter(allowed(1)))) != bits else []
    differing += [plan for plan in plans if bits_of(plan) != bits]
    timings = {plan: {"median_us": us} for plan, us in plans.items() if plan not in differing}
    if "faults while timed" in map(fault_of, timings):
        fail("an illegal memory access was encountered")
    accurate = bits != "is wrong"
    check = {"passed": accurate and not differing, "accurate": accurate, "differing": differing}
    sizes = {"m": m, "n": n, "k": k, "dtype": "fp16"}
    return sizes | {"plan": first, "check": check, "timings": timings, "candidates": timings}


parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["tune"])
parser.add_argument("--problem")
parser.add_argument("--m", type=lambda text: list(map(int, text.split(","))))
parser.add_argument("--without", action="append", default=[])
parser.add_argument("--verbose", action="store_true", required=True)
parser.add_argument("--json", type=Path)
options = parser.parse_args()
without, batches = options.without, problems.BATCHES[options.problem]
assert "SOLGEMM_SM_LIMIT" not in os.environ
signal.signal(signal.SIGTERM, lambda *_: sys.exit(2))
print("a run", flush=True)
cases = []
try:
    n, k = (int(part[1:]) for part in options.problem.split("_")[2:])
    for m in options.m or batches:
        cases.append(run_case(m, n, k))
finally:
    record = {"format": "solgemm-run", "version": 1, "command": "tune", "cases": cases}
    record["device"] = {"name": "NVIDIA B200", "compute_capability": 100}
    record["passed"] = all(case["check"]["passed"] for case in cases)
    if len(cases) == len(batches):
        record["problem"] = options.problem
    if cases:
        options.json.write_text(json.dumps(record))
