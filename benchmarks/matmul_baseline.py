"""Checks that a run record's cuBLAS column is as fast as torch.matmul on this card.

Times the record's cases by the SOL-ExecBench protocol, and fails if the column's geometric mean is
more than 1% slower.
"""

import argparse
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from solgemm._records import RecordError, run_record

WARMUPS = 10
ITERATIONS = 50
SHIFT_ELEMENTS = 128  # 256 bytes
ALLOWED_RATIO = 1.01
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Activity(NamedTuple):
    start_us: float
    end_us: float
    name: str


def read_record(path: Path) -> tuple[str, list[dict[str, Any]]]:
    try:
        with run_record(path) as record:
            cases = [
                case
                for case in record["cases"]
                if case["epilogue"] == "none" and "cublas" in case.get("timings", {})
            ]
            if not cases or record["protocol"]["mode"] != "cold":
                sys.exit(f"{path} has no plain product that cuBLAS ran by the official protocol")
            return record["device"]["name"], cases
    except RecordError as error:
        sys.exit(str(error))


def run_case(case: dict[str, Any], flush: torch.Tensor) -> None:
    place: dict[str, Any] = {"device": flush.device, "dtype": DTYPES[case["dtype"]]}
    inputs = [torch.randn(case[rows], case["k"], **place) for rows in ("m", "n")]
    calls = WARMUPS + ITERATIONS
    pools = [torch.empty(source.numel() + calls * SHIFT_ELEMENTS, **place) for source in inputs]
    for call in range(calls):
        a, b = (
            pool.narrow(0, call * SHIFT_ELEMENTS, source.numel()).view_as(source).copy_(source)
            for pool, source in zip(pools, inputs, strict=True)
        )
        flush.zero_()
        torch.matmul(a, b.T)
        torch.cuda.synchronize()


def split_into_calls(activities: Iterable[Activity]) -> list[list[Activity]]:
    """A call is whatever runs after a flush, up to the making or copying of the next inputs."""
    calls: list[list[Activity]] = []
    inside = False
    for activity in sorted(activities):
        if "FillFunctor" in activity.name:
            calls.append([])
            inside = True
        elif "at::native" in activity.name or "memcpy" in activity.name.lower():
            inside = False
        elif inside:
            calls[-1].append(activity)
    return calls


def time_cases(cases: list[dict[str, Any]]) -> list[list[Activity]]:
    l2_bytes = torch.cuda.get_device_properties().L2_cache_size
    flush = torch.empty(2 * l2_bytes, dtype=torch.int8, device="cuda")
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for case in cases:
            run_case(case, flush)
    calls = split_into_calls(
        Activity(event.time_range.start, event.time_range.end, event.name)
        for event in profiler.events()
        if event.device_type.name == "CUDA"
    )
    expected = len(cases) * (WARMUPS + ITERATIONS)
    if len(calls) != expected or not all(calls):
        sys.exit(f"CUPTI recorded {sum(map(bool, calls))} of {expected} calls")
    return calls


def report(cases: list[dict[str, Any]], calls: list[list[Activity]]) -> float:
    """Prints the table, and returns the record's time over torch.matmul's."""
    print(f"{'M':>6} {'matmul µs':>10} {'record µs':>10} {'ratio':>6}  kernels")
    measured, recorded = [], []
    for number, case in enumerate(cases, start=1):
        timed = calls[: number * (WARMUPS + ITERATIONS)][-ITERATIONS:]
        spans = [max(part.end_us for part in call) - call[0].start_us for call in timed]
        cublas = case["timings"]["cublas"]
        measured.append(statistics.median(spans))
        recorded.append(cublas["median_us"])
        names, theirs = [part.name for part in timed[-1]], cublas.get("kernels", [])
        note = "" if not theirs or names[-1] in theirs else f"; the record has {', '.join(theirs)}"
        print(
            f"{case['m']:6} {measured[-1]:10.2f} {recorded[-1]:10.2f} "
            f"{recorded[-1] / measured[-1]:6.3f}  {', '.join(names)}{note}"
        )
    matmul, record = statistics.geometric_mean(measured), statistics.geometric_mean(recorded)
    print(f"{'mean':>6} {matmul:10.2f} {record:10.2f} {record / matmul:6.3f}  (geometric)")
    return record / matmul


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="from `solgemm bench --json`")
    card, cases = read_record(parser.parse_args().record)
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA GPU")
    if card != torch.cuda.get_device_name():
        sys.exit(f"the record is from {card}, but this is {torch.cuda.get_device_name()}")
    print(f"{card}, torch {torch.__version__}")
    if report(cases, time_cases(cases)) > ALLOWED_RATIO:
        sys.exit("the record's cuBLAS is more than 1% slower than torch.matmul")


if __name__ == "__main__":
    main()
