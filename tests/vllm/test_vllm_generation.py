"""Whole engines that generate."""

import checkpoints
import pytest
import vllm
from checkpoints import LAYERS
from engines import distance, generates, started, watching
from huggingface_hub import snapshot_download

pytestmark = generates
SMOL_LAYERS, STEPS = 30, 3
SMOL_OPTIONS = {"skip_tokenizer_init": False, "max_model_len": 16, "max_num_batched_tokens": 16}
PROMPTS = [[5, 6, 7, 8], [9, 10], [11, 12, 13]]


@pytest.fixture(scope="module")
def smol():
    files = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)


def text(engine):
    sampling = vllm.SamplingParams(temperature=0, max_tokens=STEPS)
    (result,) = engine.llm.generate("The capital of France is", sampling, use_tqdm=False)
    return result.outputs[0].text


def check_calls(calls, mode):
    assert len(calls) == STEPS * (4 * SMOL_LAYERS + 1)
    assert sum(call.gated for call in calls) == STEPS * SMOL_LAYERS
    # The head is tied to the embedding, so it stays dense.
    assert sum(call.packed for call in calls) == (len(calls) - STEPS if mode == "packed" else 0)


@pytest.mark.download
def test_a_trained_model_has_the_same_bits_in_both_modes_and_any_batch(smol, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    # vLLM's batch-invariant norms are Triton kernels, for GPUs.
    monkeypatch.setattr(
        "vllm.model_executor.layers.batch_invariant.enable_batch_invariant_mode", lambda: None
    )
    logits = []
    for mode in ("dense", "packed"):
        with started(smol, mode, **SMOL_OPTIONS) as engine:
            with watching() as calls:
                assert text(engine) == " Paris. Paris"
            check_calls(calls, mode)
            logits += [engine.logits(PROMPTS[:batch], tokens=2)[0] for batch in (1, 3)]
    assert all(each == logits[0] for each in logits)


@pytest.mark.download
@pytest.mark.parametrize("mode", [pytest.param("dense", marks=pytest.mark.slow), "packed"])
def test_tensor_parallel_workers(smol, mode, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with (
        started(smol, mode, tensor_parallel_size=3, **SMOL_OPTIONS) as engine,
        engine.watching_workers() as calls_by_worker,
    ):
        assert text(engine) == " Paris. Paris"
    assert len(calls_by_worker) == 3
    for calls in calls_by_worker:
        check_calls(calls, mode)


def test_lora_adds_to_the_served_layers(llama, adapter):
    plain, adapted = {}, {}
    for mode in ("stock", "dense", "packed"):
        with started(llama, mode, enable_lora=True, max_lora_rank=8) as engine:
            plain[mode] = engine.logits(PROMPTS[:1], tokens=1)
            with watching() as calls:
                adapted[mode] = engine.logits(PROMPTS[:1], tokens=1, lora_request=adapter)
            if mode != "stock":
                assert "(LoRA adds to its gate)" in engine.log[0]
                assert [call.packed for call in calls] == [mode == "packed"] * (4 * LAYERS + 1)
    assert adapted["packed"] == adapted["dense"]
    assert distance(adapted["dense"], adapted["stock"]) < 0.02
    assert distance(adapted["dense"], plain["dense"]) > 0.05


def test_tied_embeddings_are_reloaded_together(tmp_path):
    first, second = (
        checkpoints.write(tmp_path / str(seed), seed=seed, tie_word_embeddings=True)
        for seed in (0, 1)
    )
    with started(second, "dense") as engine:
        expected = engine.logits(PROMPTS)
    with started(first, "packed") as engine:
        assert engine.logits(PROMPTS) != expected
        engine.llm.collective_rpc("reload_weights", kwargs={"weights_path": str(second)})
        assert engine.logits(PROMPTS) == expected
