"""What a record of `solgemm tune` says of its plans."""

import re
from typing import Any

Json = dict[str, Any]

ROW_ALONE = "the last row alone"


def is_accurate(case: Json) -> bool:
    """Of the case's first plan, with which the others' bits are compared."""
    return bool(case["check"].get("accurate", case["check"]["passed"]))


def has_right_bits(case: Json) -> bool:
    return is_accurate(case) and not {ROW_ALONE, case["plan"]} & set(case["check"]["differing"])


def fastest_plan(case: Json) -> str:
    """Of the final round, among those with the first plan's bits."""
    times = {
        name: float(timing["median_us"])
        for name, timing in case["timings"].items()
        if name not in case["check"]["differing"]
    }
    name: str = min(times, key=times.__getitem__)
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise ValueError(f"{name!r} is not a plan's name")
    return name


def header(cases: list[Json]) -> str:
    """What takes the place of solution_plans.h."""
    lines = [
        "#pragma once",
        '#include "problem.h"',
        "constexpr const char* tuned_plan(const solgemm::internal::Shape& shape) {",
    ]
    for case in cases:
        sizes = " && ".join(f"shape.{axis} == {case[axis]:d}" for axis in "mnk")
        lines.append(f'  if ({sizes}) return "{fastest_plan(case)}";')
    return "\n".join([*lines, "  return nullptr;", "}", ""])
