"""The published tables say what the records hold."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]
RECORDS = sorted((ROOT / "records").glob("*.json"))
tables = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "tables.py")))
PAGE = tables.PAGE.read_text("utf-8")


def test_the_tables_are_those_of_the_records_and_every_record_has_one():
    source = tables.Tables()
    assert tables.with_current_tables(PAGE, source) == PAGE, "run tools/tables.py"
    assert sorted(source.used) == RECORDS


def test_a_changed_record_shows(tmp_path):
    for path in RECORDS:
        shutil.copy(path, tmp_path)
    record = json.loads((tmp_path / "h100.json").read_text())
    record["cases"][0]["timings"]["solgemm"]["median_us"] *= 2
    (tmp_path / "h100.json").write_text(json.dumps(record))
    assert tables.with_current_tables(PAGE, tables.Tables(tmp_path)) != PAGE


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_a_record_passed_and_its_own_summary_agrees(path):
    record = json.loads(path.read_text())
    assert record["passed"]
    assert record.get("complete", True)
    summary = record["summary"]["speedup"]["cublas"]
    ours = [float(figure) for figure in tables.mean_and_worst(record["cases"])]
    assert ours == pytest.approx([summary["ratio"], summary["worst"]], abs=0.001)
