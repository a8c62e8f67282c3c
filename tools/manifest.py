#!/usr/bin/env python3
"""Turns a record of `solgemm bench --json` into a KernelIndex manifest."""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from solgemm import _records as records
else:  # without the rest of the package, which needs PyTorch
    sys.path.append(str(Path(__file__).resolve().parents[1] / "python" / "solgemm"))
    import _records as records

Json = records.Json

API_VERSION = "kernelindex.dev/v1alpha1"
COMPARATOR = "solgemm_tolerance_and_bound"
EXPRESSIONS = {
    "none": "c = a @ b.T",
    "bias": "c = a @ b.T + bias",
    "swiglu": "c = silu(a @ b[:columns].T) * (a @ b[columns:].T)",
    "geglu": "c = gelu(a @ b[:columns].T) * (a @ b[columns:].T)",
    "geglu-tanh": "c = gelu(a @ b[:columns].T, approximate='tanh') * (a @ b[columns:].T)",
}
METHODS = {
    "cold": "Operands move and twice the L2's size is zeroed before each call.",
    "graph": "Calls run back to back in a CUDA graph over several weights, with no flush.",
    "plain": "Calls run back to back on the CPU.",
}


def digest(document: Json) -> str:
    """KernelIndex's identity: SHA-256 of the RFC 8785 form of all but the metadata.

    json.dumps gives that form as long as keys are ASCII and fractions come from number().
    """
    body = {key: document[key] for key in ("apiVersion", "kind", "spec")}
    text = json.dumps(body, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def number(value: float) -> float:
    """Rounded so that Python spells it as RFC 8785 does: no exponent, and no ".0"."""
    rounded = round(value, 4)
    return int(rounded) if rounded == int(rounded) else rounded


def known(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def document(kind: str, name: str, spec: Json) -> Json:
    slug = re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-")
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": slug}, "spec": spec}


def architecture(record: Json) -> str:
    device = record["device"]
    return f"sm_{device['compute_capability']}" if device["backend"] == "cuda" else "cpu"


def benchmark(record: Json) -> str:
    return str(record["problem"] or "custom")


def revision(record: Json) -> Json:
    """A build with changes of its own is not the commit it started from."""
    build = record["build"]
    if build["dirty"]:
        return {"version": build["version"] + "+modified"}
    return known(version=build["version"], commit=build["commit"])


def operation(cases: list[Json]) -> Json:
    dtype, out_dtype, epilogue = (cases[0][key] for key in ("dtype", "out_dtype", "epilogue"))
    gated = epilogue not in ("none", "bias")
    axes: Json = {axis: {"role": "variable", "type": "integer"} for axis in "mnk"}
    for axis in "nk":
        if len({case[axis] for case in cases}) == 1:
            axes[axis].update(role="constant", value=cases[0][axis])
    if gated:
        axes["columns"] = {"role": "derived", "type": "integer", "expression": "n // 2"}

    def tensor(name: str, *shape: str, dtype: str = dtype, layout: str = "row_major") -> Json:
        return {"name": name, "tensor": {"shape": shape, "dtype": dtype, "layout": layout}}

    # Packed weights make it another operation, so that it is never ranked against dense entries.
    layout = "solgemm_packed" if cases[0]["weights"] == "packed" else "row_major"
    bias = [tensor("bias", "n")] if epilogue == "bias" else []
    spec = {
        "family": "gemm",
        "axes": axes,
        "inputs": [tensor("a", "m", "k"), tensor("b", "n", "k", layout=layout), *bias],
        "outputs": [tensor("c", "m", "columns" if gated else "n", dtype=out_dtype)],
        "semantics": {
            "expression": EXPRESSIONS[epilogue],
            "mutation": "destination",
            "determinism": "deterministic",
        },
    }
    return document("OperationSpec", f"gemm {dtype} {epilogue}", spec)


def workload(record: Json, operation_digest: str) -> Json:
    sizes = sorted((case["n"], case["k"], case["m"]) for case in record["cases"])
    spec = {
        "operationSpecDigest": operation_digest,
        "cases": [
            {"externalId": f"m{m}-n{n}-k{k}", "axes": {"m": m, "n": n, "k": k}} for n, k, m in sizes
        ],
        "correctness": {"comparator": COMPARATOR},
        "aggregation": {"metric": "latency", "statistic": "geomean"},
    }
    return document("WorkloadSuite", f"solgemm {benchmark(record)} suite", spec)


def implementation(record: Json, operation_digest: str) -> Json:
    spec = {
        "projectRevision": revision(record),
        "operation": {"specDigest": operation_digest},
        "callable": {
            "language": "cuda" if record["device"]["backend"] == "cuda" else "cpp",
            "path": "include/solgemm/solgemm.h",
            "symbol": "solgemm_gemm",
        },
        "support": {"hardwareArchitectures": [architecture(record)], "dtypes": ["bf16", "fp16"]},
        "licensing": {"declared": "Apache-2.0"},
    }
    return document("ImplementationRevision", "solgemm", spec)


def protocol(record: Json) -> Json:
    used = record["protocol"]
    reference = "fp64 on sampled rows"
    if record["device"]["backend"] == "cuda":
        reference += " and cuBLAS in fp32 on all"
    spec = {
        "harness": {"name": "solgemm bench", **revision(record)},
        "measurement": {
            "timer": used["timer"],
            "compileIncluded": False,
            "setupIncluded": False,
            "warmupIterations": used["warmups"],
            "measuredIterations": used["iterations"],
            "primaryStatistic": "mean",
        },
        "correctness": {"reference": reference, "comparator": COMPARATOR},
        "comparability": {
            "family": f"solgemm_bench_{used['mode']}",
            "notes": f"{METHODS[used['mode']]} The mean is the geometric mean of each case's "
            "median. Measured by solgemm's own tool, not by SOL-ExecBench's harness.",
        },
    }
    return document("BenchmarkProtocol", f"solgemm bench {used['mode']} {used['timer']}", spec)


def environment(record: Json) -> Json:
    device = record["device"]
    spec = {
        "hardware": known(
            vendor="nvidia" if device["backend"] == "cuda" else "unknown",
            product=device["name"],
            architecture=architecture(record),
            memoryBytes=device.get("memory_bytes"),
        ),
        "software": known(
            driver=device.get("driver"),
            cudaToolkit=device.get("cuda_runtime"),
            libraries=known(cublas=device.get("cublas")),
        ),
        "settings": known(powerLimitWatts=device.get("power_limit_w")),
    }
    return document("ExecutionEnvironment", device["name"], spec)


def start_time(record: Json) -> str:
    """In UTC, whichever zone the record was saved again in."""
    time = datetime.strptime(record["started_at"], "%Y-%m-%dT%H:%M:%S%z")
    return f"{time.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def run(record: Json, parts: dict[str, Json]) -> Json:
    summary = record["summary"]
    metrics = {f"speedup_over_{peer}": it["ratio"] for peer, it in summary["speedup"].items()}
    metrics |= known(over_floor=summary.get("over_floor"), sol_score=summary.get("sol_score"))
    spec = {
        **{f"{name}Digest": digest(part) for name, part in parts.items()},
        "status": "passed" if record["passed"] else "incorrect_numerical",
        "timing": {
            "primaryStatistic": "mean",
            "latencyNs": {"mean": round(summary["geomean_us"]["solgemm"] * 1000)},
        },
        "sourceNative": {
            "source": "solgemm",
            "benchmark": benchmark(record),
            "metrics": {name: number(value) for name, value in metrics.items()},
        },
        "observedAt": start_time(record),
    }
    return document("BenchmarkRun", f"solgemm {start_time(record)}", spec)


def manifest(record: Json) -> dict[str, Json]:
    """The run, and every document that a digest in it stands for."""
    the_operation = operation(record["cases"])
    parts = {
        "protocol": protocol(record),
        "environment": environment(record),
        "implementation": implementation(record, digest(the_operation)),
        "workload": workload(record, digest(the_operation)),
    }
    return {"run": run(record, parts), **parts, "operation": the_operation}


def manifest_text(path: Path) -> str:
    with records.run_record(path) as record:
        if not record["complete"]:
            raise records.RecordError(f"{path} is of a run that did not finish")
        for key in ("epilogue", "dtype", "out_dtype", "weights"):
            if len({case[key] for case in record["cases"]}) > 1:
                raise records.RecordError(
                    f"{path} mixes values of {key}, but a manifest is of one operation: "
                    f"run with --{key.replace('_', '-')}"
                )
        return json.dumps(manifest(record), indent=2, allow_nan=False) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="by default, standard output")
    args = parser.parse_args()
    try:
        text = manifest_text(args.record)
        if args.output is None:
            print(text, end="", flush=True)
        else:
            records.write_whole(args.output, text.encode(), [args.record])
    except (OSError, records.RecordError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
