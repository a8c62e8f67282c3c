"""What users stored with a release still opens. Each file holds a LlamaMLP with weights of ones."""

import pytest
import torch
from models import recorded_calls
from reference import ROOT

DATA = ROOT / "tests/python/data"


@pytest.mark.parametrize(("version", "width"), [(1, 8), (2, 64)])
def test_a_pickled_model_loads_patched(version, width):
    mlp = torch.load(DATA / f"patched-model-{version}.pt", weights_only=False)
    with recorded_calls() as calls:
        assert mlp(torch.ones(1, width, dtype=torch.bfloat16)).tolist() == [[width**3] * width]
    assert calls == {"swiglu": 1, "linear": 1, "constant": 2}


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@pytest.mark.parametrize("form", ["dense", "packed", "decomposed"])
def test_an_exported_program_runs(form):
    program = torch.export.load(DATA / f"exported-1-{form}.pt2")
    assert "solgemm" in program.graph_module.code
    assert program.module()(torch.ones(3, 64, dtype=torch.bfloat16)).tolist() == [[64**3] * 64] * 3
