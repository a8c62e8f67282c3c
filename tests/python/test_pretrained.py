import copy

import pytest
import torch
from reference import ROOT, relative_error, same_bits
from transformers import AutoModelForCausalLM, AutoTokenizer

import solgemm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_WITH_EXPERTS = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXTS = [
    "A matrix product multiplies each row of one matrix by each column of another, and adds the "
    "products up. Most of the time that a language model takes is spent on exactly this.",
    "def fibonacci(n):\n    a, b = 0, 1\n    for _ in range(n):\n        a, b = b, a + b\n",
    "The capital of France is Paris, and the river that runs through it is called the Seine.",
    "Preheat the oven, rub the butter into the flour, and add just enough water to bind it.",
]
# A few tokens carry most of the error, so the comparison needs some hundreds of them.
WORDS = (ROOT / "LICENSE").read_text().split()
TEXTS += [" ".join(WORDS[start : start + 30]) for start in range(0, 800, 100)]

pytestmark = pytest.mark.download


@pytest.fixture(scope="module")
def pretrained():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    return model, [tokenizer(text, return_tensors="pt").input_ids for text in TEXTS]


@torch.no_grad()
def logits(model, prompts):
    return torch.cat([model(prompt.to(model.device)).logits[0] for prompt in prompts]).cpu()


def test_patched_logits_are_as_close_to_fp32(pretrained, device, dtype):
    full, prompts = pretrained
    exact = logits(full, prompts)
    model = copy.deepcopy(full)
    # As from_pretrained(dtype=...) does, leave the rotary frequencies in fp32.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    unpatched = relative_error(logits(model.to(device), prompts), exact)

    patch = solgemm.patch(model, force=True)
    patched = relative_error(logits(model, prompts), exact)
    print(f"relative error of the logits: {patched:.2e} patched, {unpatched:.2e} unpatched")
    assert patch.left == {}
    assert list(patch.changed.values()).count("swiglu") == model.config.num_hidden_layers
    # The two are different draws of the same rounding noise.
    assert patched < 1.1 * unpatched


def test_packed_logits_have_the_same_bits_from_12_bits_a_weight(pretrained, device):
    # Loaded as users load it: in eval mode, with requires_grad set.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).to(device)
    prompts = pretrained[1][:2]
    solgemm.patch(model, force=True)
    expected = logits(model, prompts)

    patch = solgemm.patch(model, force=True, pack=True)
    assert patch.dense == {"lm_head": "its weight is tied to model.embed_tokens.weight"}
    weights = [model.get_submodule(name).weight for name in patch.packed]
    bits = 8 * sum(weight.nbytes for weight in weights) / sum(weight.numel() for weight in weights)
    print(f"{bits:.3f} bits a weight in {len(weights)} layers")
    assert len(weights) == 7 * model.config.num_hidden_layers
    assert bits <= 12.1
    assert torch.equal(logits(model, prompts), expected)


@torch.no_grad()
def test_experts_agree_with_those_of_a_real_layer(device):
    model = AutoModelForCausalLM.from_pretrained(
        MODEL_WITH_EXPERTS, dtype=torch.bfloat16, num_hidden_layers=1
    ).to(device)
    own, calls = model.model.layers[0].block_sparse_moe.experts, []
    own.register_forward_hook(lambda _, inputs, output: calls.append((*inputs, output)))
    model.model(torch.arange(300, 1500, 6, device=device)[None])
    x, ids, weights, theirs = calls[0]
    stacks = own.gate_up_proj, own.down_proj
    ours = solgemm.experts(x, *stacks, ids, weights)
    assert same_bits(solgemm.experts(x, *map(solgemm.pack, stacks), ids, weights), ours)
    assert relative_error(ours, theirs) < 0.006
    exact = own.float()(x.float(), ids, weights.float())
    assert relative_error(ours, exact) < relative_error(theirs, exact)
