import json

import pytest
from tool_runner import FIXTURES, recorded, refusal, solgemm

DEFINITION = (FIXTURES / "definition.json").read_text()
WORKLOADS = (FIXTURES / "workloads.jsonl").read_text()


def command(folder, definition=DEFINITION, workloads=WORKLOADS, encoding="utf-8"):
    (folder / "d.json").write_bytes(definition.encode(encoding))
    (folder / "w.jsonl").write_bytes(workloads.encode(encoding))
    return "verify", "--definition", folder / "d.json", "--workloads", folder / "w.jsonl"


def sizes(record):
    return [(case["m"], case["n"], case["k"], case["dtype"]) for case in record["cases"]]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff\r\n" + text.replace("\n", "\n \t\n\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(": 9}", ": 9.0}"),
    ],
    ids=["plain", "bom", "crlf", "cr", "blank-lines", "no-last-newline", "float"],
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, resave):
    _, record = recorded(tmp_path, *command(tmp_path, resave(DEFINITION), resave(WORKLOADS)))
    assert sizes(record) == [(m, 48, 40, "bf16") for m in (1, 4, 9)]


def test_the_order_of_keys_changes_nothing(tmp_path):
    backwards = json.loads(DEFINITION, object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    _, record = recorded(tmp_path, *command(tmp_path, json.dumps(backwards)))
    assert sizes(record) == [(m, 48, 40, "bf16") for m in (1, 4, 9)]


def test_m_picks_among_the_workloads(tmp_path):
    _, record = recorded(tmp_path, *command(tmp_path), "--m", "2-9")
    assert [case["m"] for case in record["cases"]] == [4, 9]
    assert "picks none" in refusal(*command(tmp_path), "--m", "5")
    assert "--m: '3' picks none" in refusal(*command(tmp_path), "--m", "4,3")
    assert "--m: '5-8' picks none" in refusal(*command(tmp_path), "--m", "1,5-8")


MANY_KEYS = ", ".join(f'"key{i}": {{}}' for i in range(100_000))


# In quadratic time each of these takes minutes.
@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ('"name"', f'{MANY_KEYS}, "name"', 0),
        ('"name"', f'"list": [{"{}," * 200_000} 0], "name"', 0),
        ("import torch", "# a comment\\n" * 800_000, 0),
        ('"A": {"type"', f'{MANY_KEYS}, "A": {{"type"', 0),
        ('"A": {"shape"', f'{MANY_KEYS}, "A": {{"shape"', 2),
    ],
    ids=["keys", "array", "comments", "workload-inputs", "inputs"],
)
def test_a_long_file_takes_linear_time(tmp_path, old, new, status):
    files = command(tmp_path, DEFINITION.replace(old, new), WORKLOADS.replace(old, new, 1))
    assert solgemm(*files, "--backend", "cpu", timeout=30).returncode == status


def test_a_name_with_control_characters_stays_on_its_line(tmp_path):
    definition = DEFINITION.replace('"M"', '"M\\n\\u001b[2J"')
    assert 'axes has no "M??[2J"' in refusal(*command(tmp_path, definition))


def test_packed_weights_need_a_bf16_definition(tmp_path):
    _, record = recorded(tmp_path, *command(tmp_path), "--weights", "packed")
    assert {case["weights"] for case in record["cases"]} == {"packed"}
    definition = DEFINITION.replace("bfloat16", "float16")
    assert "needs bf16" in refusal(*command(tmp_path, definition), "--weights", "packed")


def test_any_axis_may_vary(tmp_path):
    definition = DEFINITION.replace('"const", "value": 40', '"var"')
    _, record = recorded(tmp_path, *command(tmp_path, definition, '{"axes": {"M": 2, "K": 7}}'))
    assert sizes(record) == [(2, 48, 7, "bf16")]


def test_a_failed_check_exits_with_1_and_is_recorded(tmp_path):
    workloads = WORKLOADS + '{"axes": {"M": 20}, "tolerance": {"max_error_cap": 1e-9}}'
    text, record = recorded(tmp_path, *command(tmp_path, workloads=workloads), status=1)
    assert "20   FAIL" in text
    assert "3 of 4 cases passed" in text
    assert [case["check"]["passed"] for case in record["cases"]] == [True, True, True, False]
    assert record["passed"] is False


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"value": 48', '"value": 48,', "5: broken JSON"),
        ('"value": 48', '"value": -48', "5: axes.N.value must be a whole number"),
        ('"value": 40', '"value": 1e30', "6: axes.K.value must be a whole number"),
        ('"type": "var"', '"type": "expr"', '4: axes.M.type must be "var" or "const"'),
        ('["N", "K"]', '["K", "N"]', "10: inputs.B.shape must be [N, K]"),
        ('["M", "K"]', '["L", "M", "K"]', "9: inputs.A.shape must be a matrix's two axis names"),
        ('"A": {', '"Z": {}, "A": {', "8: inputs must be two matrices"),
        ("bfloat16", "float32", '9: inputs.A.dtype must be "float16" or "bfloat16"'),
        ('"N"], "dtype": "bfloat16"', '"N"], "dtype": "float32"', "13: outputs.C.dtype must be"),
        ("B.T)", "B.T).relu()", "15: reference must return torch.matmul(A, B.T)"),
        ('"outputs"', '"results"', '1: the JSON has no "outputs"'),
        (DEFINITION, "[" * 100000, "1: the JSON is nested too deeply"),
        (DEFINITION, "", "1: broken JSON"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_definition_gets_its_file_line_and_cause(tmp_path, old, new, message):
    assert f"d.json:{message}" in refusal(*command(tmp_path, DEFINITION.replace(old, new)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"axes": {"M": 4}', "broken JSON"),
        ("[4]", "the JSON must be an object"),
        ('{"axes": {"m": 4}}', 'axes has no "M"'),
        ('{"axes": {"M": 0}}', "axes.M must be a whole number"),
        ('{"axes": {"M": 1.5}}', "axes.M must be a whole number"),
        ('{"axes": {"M": "4"}}', "axes.M must be a whole number"),
        ('{"axes": {"M": 18446744073709551617}}', "axes.M must be a whole number"),
        ('{"axes": {"M": 1e999}}', "a number is too large"),
        ('{"axes": {"M": 4, "N": 50}}', "axes.N must be 48 as in the definition"),
        ('{"axes": {"M": 4}, "inputs": {"A": {"type": "safetensors"}}}', "inputs.A.type must be"),
        ('{"axes": {"M": 4}, "tolerance": {"max_atol": -1}}', "tolerance.max_atol must be"),
    ],
)
def test_a_bad_workload_gets_its_file_line_and_cause(tmp_path, line, message):
    workloads = f"{WORKLOADS}\n{line}\n".replace("\n", "\r\n")
    assert f"w.jsonl:5: {message}" in refusal(*command(tmp_path, workloads=workloads))


def test_an_absurd_size_gets_its_line(tmp_path):
    definition = DEFINITION.replace("48", "2000000000")
    workloads = '\n{"axes": {"M": 1000000}}'
    message = refusal(*command(tmp_path, definition, workloads))
    assert "w.jsonl:2: M=1000000 N=2000000000 K=40 is too large" in message


def test_files_that_hold_no_problem(tmp_path):
    assert "w.jsonl:1: the file has no workloads" in refusal(*command(tmp_path, workloads="\n"))
    assert "save it as UTF-8" in refusal(*command(tmp_path, encoding="utf-16"))
    *start, workloads = command(tmp_path)
    for path in (tmp_path, tmp_path / "absent", ""):
        assert f"cannot read {path}: " in refusal(*start, path)
        assert f"cannot read {path}: " in refusal(*start[:2], path, "--workloads", workloads)


def test_the_record_may_not_replace_an_input(tmp_path):
    assert "overwrite" in refusal(*command(tmp_path), "--json", tmp_path / "w.jsonl")
    assert (tmp_path / "w.jsonl").read_text() == WORKLOADS
