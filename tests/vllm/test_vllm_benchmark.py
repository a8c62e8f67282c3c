"""That the benchmark script works. Nothing here judges speed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from engines import generates

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "serving.py"


@generates
@pytest.mark.slow
@pytest.mark.parametrize("model", ["llama-8b", "qwen3-30b"])
def test_toy_run(model):
    command = [sys.executable, SCRIPT, "--toy", "--rounds", "1", "--batch", "1", "3"]
    command += ["--clients", "1", "4", "--model", model, "--mode", "stock", "dense", "packed"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert len(re.findall(r"\(\S+ to \S+\)", output)) == (3 + 2 + 1) * 2
    assert "packed has the bits of dense: True" in output
    assert "_gemm, after" in output
    assert output.count("loaded in") == 3
    assert output.count("a step at batch 1:") == (3 if model == "llama-8b" else 4)
    assert output.count("a KV cache of") == output.count("in a step") == 4  # two pairs
    assert len(re.findall(r"[1-9]\d* tokens a second, \S+ ms to the first token", output)) == 2 * 4
