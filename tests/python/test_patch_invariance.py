"""The recipe in docs/patch.md for bit-equal log-probabilities."""

from contextlib import nullcontext
from functools import partial

import peft
import pytest
import torch
import torch.nn.functional as F
from models import tiny
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations import sdpa_attention
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import solgemm

PAD = 0
# On a GPU, long and wide enough that flash attention and the stock norm would depend on the batch.
LENGTH_AND_WIDTH = {"cpu": (24, 128), "cuda": (600, 1024)}


@pytest.fixture(params=[False, True], ids=["plain", "LoRA"])
def prepare(request, monkeypatch):
    def prepare(device):
        width = LENGTH_AND_WIDTH[device][1]
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
        sizes = {"hidden_size": width, "num_hidden_layers": 2, "initializer_range": width**-0.5}
        model = tiny(dtype=torch.bfloat16, **heads, **sizes).to(device)

        monkeypatch.setattr(sdpa_attention, "use_gqa_in_sdpa", lambda *_: False)
        for norm in model.modules():
            if isinstance(norm, LlamaRMSNorm):
                options = {"weight": norm.weight, "eps": norm.variance_epsilon}
                norm.forward = partial(F.rms_norm, normalized_shape=norm.weight.shape, **options)
        if request.param:
            config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
            model = peft.get_peft_model(model, config, autocast_adapter_dtype=False)
        solgemm.patch(model, force=True, fuse=False)
        return model

    return prepare


def attention(device):
    return sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION) if device == "cuda" else nullcontext()


def log_probabilities(logits):
    return logits.float().log_softmax(-1)


def test_a_sequence_scores_the_same_in_any_batch_and_with_gradients(prepare, device):
    model, longest = prepare(device), LENGTH_AND_WIDTH[device][0]
    lengths = [longest, 5, longest // 2, 9, longest - 1]
    tokens = torch.randint(3, 128, (len(lengths), longest), device=device)
    for row, length in zip(tokens, lengths, strict=True):
        row[length:] = PAD

    def score(part):
        with attention(device):
            return log_probabilities(model(part).logits)

    together = score(tokens)
    assert together.requires_grad
    with torch.no_grad():
        for size in (1, 2):
            assert torch.equal(torch.cat([score(part) for part in tokens.split(size)]), together)
        if device == "cuda":
            for row, length in enumerate(lengths):
                assert torch.equal(score(tokens[None, row, :length])[0], together[row, :length])


@pytest.mark.parametrize("batch", [1, 3])
def test_generating_gives_the_bits_of_scoring(prepare, cuda, batch):
    model, prompt, steps = prepare(cuda), LENGTH_AND_WIDTH[cuda][0], 48
    with attention(cuda):
        generated = model.generate(
            torch.randint(3, 128, (batch, prompt), device=cuda),
            min_new_tokens=steps,
            max_new_tokens=steps,
            output_logits=True,
            return_dict_in_generate=True,
        )
        scored = model(generated.sequences).logits[:, prompt - 1 : -1]
    stepwise = torch.stack(generated.logits, dim=1)
    assert torch.equal(log_probabilities(stepwise), log_probabilities(scored))
