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
def test_toy_run():
    command = [sys.executable, SCRIPT, "--toy", "--rounds", "1", "--batch", "1", "3"]
    command += ["--clients", "1", "4"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert len(re.findall(r"\(\S+ to \S+\)", output)) == 3 * 3 + 2
    assert "packed has the bits of dense: True" in output
    assert output.count("a step at batch 1:") == 4
    assert "_gemm, after" in output
    assert output.count("a KV cache of") == 2
    assert len(re.findall(r"[1-9]\d* tokens a second, \S+ ms to the first token", output)) == 2 * 2
