"""Updates of a whole engine, checked alike on the CPU, compiled, and with CUDA graphs."""

import checkpoints
import pytest
import torch
import vllm
from safetensors.torch import save_file

PROMPTS = [[5, 6, 7]]
DOWN = "model.layers.1.mlp.down_proj.weight"


def reload(engine, folder):
    engine.llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})


def variant(folder, change):
    """Another checkpoint, after `change` has had its weights."""
    weights = checkpoints.weights(checkpoints.write(folder, seed=1))
    weights = {name: weight.clone() for name, weight in weights.items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")
    return folder


def check_requests_fail(engine):
    sampling = vllm.SamplingParams(max_tokens=2, detokenize=False)
    (result,) = engine.llm.generate({"prompt_token_ids": PROMPTS[0]}, sampling, use_tqdm=False)
    (output,) = result.outputs
    assert (output.finish_reason, list(output.token_ids)) == ("error", [])
    assert "a weight update failed part-way" in output.stop_reason


def check_a_failed_reload(engine, original, tmp_path):
    expected = engine.logits(PROMPTS)
    bad = variant(tmp_path / "bad", lambda w: w.update({DOWN: w[DOWN][:-1].clone()}))
    with pytest.raises(Exception):  # noqa: B017, PT011  (its type depends on where the worker runs)
        reload(engine, bad)
    check_requests_fail(engine)
    reload(engine, original)
    assert engine.logits(PROMPTS) == expected


def _assign_data(weight, layer):
    weight.data = -weight.data


def _assign_a_view_and_write_later(weight, layer):
    flat = torch.cat([weight.data.flatten()] * 2)
    weight.data = flat[: weight.numel()].view_as(weight)
    flat.neg_()


def _replace_the_parameter(weight, layer):
    layer.weight = torch.nn.Parameter(-weight.data, requires_grad=False)


def _write_through_dlpack(weight, layer):
    torch.from_dlpack(weight.data).neg_()


NEGATIONS = [
    lambda weight, layer: weight.data.neg_(),
    _assign_data,
    _assign_a_view_and_write_later,
    _write_through_dlpack,
    _replace_the_parameter,
]


def _negate(worker, index):
    layer = worker.get_model().get_submodule(DOWN.removesuffix(".weight"))
    with torch.no_grad():
        NEGATIONS[index](layer.weight, layer)


def _load_weights(worker, folder):
    worker.get_model().load_weights(checkpoints.weights(folder).items())


def check_each_write(engine, original, tmp_path):
    def add_zeros(weights):
        for weight in weights.values():
            weight.view(-1)[::25] = 0

    sparse, first = variant(tmp_path / "sparse", add_zeros), engine.logits(PROMPTS)
    engine.llm.collective_rpc(_load_weights, args=(sparse,))
    loaded = engine.logits(PROMPTS)
    assert loaded != first
    for folder, expected in ((original, first), (sparse, loaded), (original, first)):
        reload(engine, folder)
        assert engine.logits(PROMPTS) == expected

    engine.llm.collective_rpc(_negate, args=(0,))
    negated = engine.logits(PROMPTS)
    assert negated != first
    for index, negation in enumerate(NEGATIONS[1:], 1):
        engine.llm.collective_rpc(_load_weights, args=(original,))
        assert engine.logits(PROMPTS) == first, negation
        engine.llm.collective_rpc(_negate, args=(index,))
        assert engine.logits(PROMPTS) == negated, negation
