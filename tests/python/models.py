"""Small models for the tests of patch, and a way to see which functions they call."""

import copy
import sys
from collections import Counter
from contextlib import contextmanager

import torch
import transformers
from reference import relative_error, same_bits
from torch import nn

import solgemm
from solgemm._weights.tensor import is_packed

TOKENS = torch.arange(3, 27).view(2, 12)
MLP = "model.layers.0.mlp"
Q = "model.layers.0.self_attn.q_proj"
WIDE = {"hidden_size": 128, "intermediate_size": 192, "head_dim": 64}
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "vocab_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.15,
}


def tiny(family="llama", dtype=torch.float16, **options):
    """A random model in eval mode. An option that is None is not passed."""
    options = {name: value for name, value in (SIZES | options).items() if value is not None}
    config = transformers.AutoConfig.for_model(family, **options)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def wide(family="llama", **options):
    """Wide enough for packing to save memory."""
    return tiny(family, torch.bfloat16, **WIDE | options)


def pair(device="cpu", family="llama", **options):
    """A packed model, its patch, and the same model patched with dense weights."""
    model = wide(family, **options).to(device)
    dense = copy.deepcopy(model)
    solgemm.patch(dense, force=True)
    return model, solgemm.patch(model, force=True, pack=True), dense


def packed_names(model):
    return {name.removesuffix(".weight") for name, p in model.named_parameters() if is_packed(p)}


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name, weight in actual.items():
        assert same_bits(weight.cpu(), expected[name].cpu()), name


def ones_layer(**options):
    """Gives 8 for a row of ones."""
    layer = nn.Linear(8, 8, bias=False, dtype=torch.bfloat16, **options)
    nn.init.ones_(layer.weight)
    return layer


def ones(**options):
    return torch.ones(1, 8, dtype=torch.bfloat16, **options)


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits


def assert_same_logits(model, reference):
    assert relative_error(logits(model), logits(reference)) < 5 * torch.finfo(model.dtype).eps


@contextmanager
def recorded_calls():
    """Counts calls of each public function, and under "constant" those with constant_weights."""
    functions = solgemm.linear, solgemm.swiglu, solgemm.geglu, solgemm.experts
    names = {function.__code__: function.__name__ for function in functions}
    counts = Counter()

    def record(frame, event, argument):
        if event == "call" and frame.f_code in names:
            counts[names[frame.f_code]] += 1
            if frame.f_locals.get("constant_weights"):
                counts["constant"] += 1

    sys.setprofile(record)
    try:
        yield counts
    finally:
        sys.setprofile(None)


def library_calls(model):
    with recorded_calls() as counts:
        logits(model)
    return counts
