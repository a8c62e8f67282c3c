import re
import shutil
from pathlib import Path

import pytest
from reference import ROOT, run_python

import solgemm


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_runs(example):
    result = run_python(example)
    assert result.returncode == 0, result.stderr


def test_version():
    assert re.fullmatch(r"\d+\.\d+\.\d+", solgemm.__version__)


@pytest.mark.parametrize(
    ("torch_source", "message"),
    [
        (None, "solgemm needs PyTorch: pip install"),
        ("__version__ = '1.13.1'", "needs PyTorch 2.10 or later, and found 1.13.1"),
        ("__version__ = '2.9.1+cpu'", "needs PyTorch 2.10 or later, and found 2.9.1"),
        ("__version__ = '2.10.0a0'", "run `pip install .` in the checkout"),
    ],
)
def test_import_says_what_is_missing(tmp_path, torch_source, message):
    package = Path(solgemm.__file__).parent
    shutil.copytree(package, tmp_path / "solgemm", ignore=shutil.ignore_patterns("*.so"))
    if torch_source:
        (tmp_path / "torch.py").write_text(torch_source)
    result = run_python("-E", "-S", "-c", "import solgemm", cwd=tmp_path)
    assert message in result.stderr.splitlines()[-1]
