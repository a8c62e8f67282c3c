"""The recipe in docs/patch.md for bit-equal log-probabilities."""

import peft
import pytest
import torch
from models import tiny
from torch.nn.attention import SDPBackend, sdpa_kernel

import solgemm

PROMPT, LENGTH, PAD = 12, 24, 0


@pytest.fixture(params=[False, True], ids=["plain", "LoRA"])
def prepare(request):
    def prepare(device):
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
        model = tiny(dtype=torch.bfloat16, hidden_size=256, num_hidden_layers=2, **heads).to(device)
        if request.param:
            config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
            model = peft.get_peft_model(model, config, autocast_adapter_dtype=False)
        solgemm.patch(model, force=True, fuse=False)
        return model

    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        yield prepare


def log_probabilities(logits):
    return logits.float().log_softmax(-1)


def test_a_sequence_scores_the_same_in_any_batch_and_with_gradients(prepare, device):
    model, lengths = prepare(device), [LENGTH, 5, 17, 9, 20]
    tokens = torch.randint(3, 128, (len(lengths), LENGTH), device=device)
    for row, length in zip(tokens, lengths, strict=True):
        row[length:] = PAD
    together = log_probabilities(model(tokens).logits)
    assert together.requires_grad
    for size in (1, 2):
        with torch.no_grad():
            apart = [log_probabilities(model(part).logits) for part in tokens.split(size)]
        assert torch.equal(torch.cat(apart), together)


@pytest.mark.parametrize("batch", [1, 3])
def test_generating_gives_the_bits_of_scoring(prepare, cuda, batch):
    model = prepare(cuda)
    generated = model.generate(
        torch.randint(3, 128, (batch, PROMPT), device=cuda),
        min_length=LENGTH,
        max_length=LENGTH,
        output_logits=True,
        return_dict_in_generate=True,
    )
    scored = model(generated.sequences).logits[:, PROMPT - 1 : -1]
    stepwise = torch.stack(generated.logits, dim=1)
    assert torch.equal(log_probabilities(stepwise), log_probabilities(scored))
