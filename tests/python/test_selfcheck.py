"""On a GPU that solgemm has never run on, its kernels must prove themselves first."""

import os
import signal
import time

import pytest
import torch
from models import logits, packed_names, wide
from reference import relative_error, run_python

import solgemm
from solgemm import check
from solgemm._convert import selfcheck
from solgemm._native import operators
from solgemm._ops import kernels, launch
from solgemm._ops.experts import launch as experts_launch

EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


@pytest.fixture
def new_card(monkeypatch):
    """Every device passes for one, with a tuned kernel until that is given up."""
    monkeypatch.setattr(selfcheck, "card_of", lambda _: "NVIDIA X1")
    monkeypatch.setattr(kernels, "_sent_to_portable", sent := set())
    monkeypatch.setattr(kernels, "tuned_kernel", lambda device: None if device in sent else "x")
    yield sent
    operators._use_portable(0, False)


def one_element(out, weight):
    out[-1, -1] += 1


def last_bits_when_alone(out, weight):
    if len(out) == 1:
        out.view(torch.int16).bitwise_xor_(1)


def last_bits_when_packed(out, weight):
    if weight.dtype is torch.uint8:
        out.view(torch.int16).bitwise_xor_(1)


def refused(out, weight):
    raise RuntimeError("solgemm: launching failed\nand more")


FAULTS = {
    "its result is not PyTorch's": one_element,
    "a row has other bits in a batch of 1": last_bits_when_alone,
    "packed weights give other bits": last_bits_when_packed,
    "launching failed": refused,
}


def spoil(monkeypatch, kernel, fault, is_on):
    module, name, out = {
        "product": (launch, "_gemm", 2),
        "experts": (experts_launch, "_experts_into", 5),
    }[kernel]
    own = getattr(module, name)

    def wrong(*arguments):
        left_to_do = own(*arguments)
        if is_on():
            fault(arguments[out], arguments[1])
        return left_to_do

    monkeypatch.setattr(module, name, wrong)


def test_a_card_that_has_run_is_not_checked(monkeypatch):
    spoil(monkeypatch, "product", refused, lambda: True)
    for card in ("NVIDIA H100 80GB HBM3", "NVIDIA H200"):
        monkeypatch.setattr(selfcheck, "card_of", lambda _, card=card: card)
        assert solgemm.patch(wide(), force=True).checks == []
    monkeypatch.setattr(selfcheck, "card_of", lambda _: "NVIDIA H20")
    with pytest.raises(RuntimeError, match="never run on this NVIDIA H20"):
        solgemm.patch(wide(), force=True)


def test_right_kernels_pass_and_the_report_says_so(device, dtype, new_card):
    model = wide("qwen2_moe", shared_expert_intermediate_size=64, **EXPERTS).to(device, dtype)
    state = torch.get_rng_state()
    patch = solgemm.patch(model, force=True, pack=True)
    assert "NVIDIA X1, so it checked each kind of layer first. Its speed there is unm" in str(patch)
    assert not new_card
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kernel", ["product", "experts"])
@pytest.mark.parametrize("reason", FAULTS)
def test_a_wrong_tuned_kernel_gives_way_to_the_portable_one(
    device, new_card, monkeypatch, kernel, reason, caplog
):
    model = wide("qwen3_moe", **EXPERTS).to(device)
    expected = logits(model)
    spoil(monkeypatch, kernel, FAULTS[reason], lambda: not new_card)
    (sentence,) = solgemm.patch(model, force=True, pack=True).checks
    assert reason in sentence
    assert "so it uses the portable one" in sentence
    assert sentence in caplog.text
    assert kernels.kernel_of(model.device) in kernels.UNTUNED
    assert relative_error(logits(model), expected) < 0.05


def test_if_the_portable_kernel_is_wrong_too_nothing_is_patched(new_card, monkeypatch):
    model = wide()
    classes = list(map(type, model.modules()))
    spoil(monkeypatch, "product", one_element, lambda: True)
    with pytest.raises(RuntimeError, match=r"not PyTorch's; then, with the portable kernel, layer"):
        solgemm.patch(model, force=True, pack=True)
    assert list(map(type, model.modules())) == classes
    assert not packed_names(model)


def test_packing_needs_no_force_on_a_card_with_only_the_portable_kernel(cuda, new_card):
    operators._use_portable(0)
    model = wide("qwen3_moe", hidden_size=2048, **EXPERTS).to(cuda)
    assert not solgemm.patch(model).changed
    patch = solgemm.patch(model, pack=True)
    assert "model.layers.0.mlp.experts.gate_up_proj" in patch.packed
    assert "unmeasured" in str(patch)


def test_the_program_prints_a_table(device):
    result = run_python("-m", "solgemm.check", *(["--toy"] if device == "cpu" else []))
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout)
    rows = [line.split(" | ") for line in result.stdout.splitlines() if "| passed |" in line]
    assert [len(row) for row in rows] == [6] * len(check.LAYERS)


def examine_badly(layer, portable):
    """Three of the layers fail on the tuned kernel, each in its own way."""
    rows = layer.shape[0] * check.TOY_DIVISOR
    if not portable and rows == 6144:
        os.kill(os.getpid(), signal.SIGKILL)
    if not portable and rows == 28672:
        time.sleep(600)
    if not portable and rows == 512:
        raise RuntimeError("CUDA error: an illegal memory access | here\nmore")
    return check.Row("portable" if portable else "tuned", None, ("1",) * 3)


def test_the_program_survives_faults_and_hangs(new_card, capsys):
    assert not check.report(
        check.Examiner(2, examine_badly), torch.device("cpu"), check.TOY_DIVISOR
    )
    table = capsys.readouterr().out
    for cause in ("ended with status -9", "hung for 2 s", "illegal memory access / here |"):
        assert cause in table
    assert (table.count("| portable | passed"), table.count("| tuned | passed")) == (3, 4)
