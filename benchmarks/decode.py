"""One decode step of a Hugging Face model of Llama 3.1 8B's shape, patched and not.

The weights are random, the step writes the last token of a static cache of 256, and both models
run as CUDA graphs. Attention is timed in two forms, the same for both models:
  stock     transformers' own, which copies the cache once per query head when there is a mask
  unmasked  the same function with no mask (a full cache needs none), which reads it in place
The column "constant" is the model patched with constant_weights=True.
"""

import argparse
import itertools
from functools import partial

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import solgemm
import timing

CACHE_TOKENS = 256
ATTENTIONS = {"stock": "sdpa", "unmasked": "unmasked"}
# Rounding differences grow through 32 random layers; an unrelated result would differ by 1.4.
LARGEST_DIFFERENCE = 0.3


def measure(
    model: transformers.PreTrainedModel, options: argparse.Namespace, part: tuple[str, int]
) -> str:
    attention, batch = part
    config, device = model.config, options.device
    config._attn_implementation = ATTENTIONS[attention]
    cache = transformers.StaticCache(config=config, max_cache_len=CACHE_TOKENS)
    cache.early_initialization(
        batch, config.num_key_value_heads, config.head_dim, options.dtype, device
    )
    lengths = torch.zeros(len(cache.layers), dtype=torch.long, device=device)
    for layer, length in zip(cache.layers, lengths, strict=True):
        layer.keys.normal_()
        layer.values.normal_()
        layer.cumulative_length = length

    tokens = torch.randint(config.vocab_size, (batch, 1), device=device)
    positions = torch.full((1, 1), CACHE_TOKENS - 1, device=device)
    mask = torch.ones(batch, 1, 1, CACHE_TOKENS, dtype=torch.bool, device=device)

    def step() -> torch.Tensor:
        lengths.fill_(CACHE_TOKENS - 1)  # so that every replay decodes the same token
        logits: torch.Tensor = model(
            tokens,
            attention_mask=mask if attention == "stock" else None,
            position_ids=positions,
            past_key_values=cache,
        ).logits
        return logits

    steps = {"unpatched": timing.captured(step, device)}
    for name in ("patched", "constant"):
        patch = solgemm.patch(model, force=True, constant_weights=name == "constant")
        try:
            if patch.left:
                raise RuntimeError(str(patch))
            steps[name] = timing.captured(step, device)
        finally:
            patch.undo()
    times = timing.time_steps(steps, options, LARGEST_DIFFERENCE)
    return f"{attention:9} {batch:5} {timing.comparison(times, 1e3)}"


def main() -> None:
    options = timing.parse_options(__doc__, batches=[1, 16, 64, 256], rounds=10)
    transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
    with torch.device(options.device):
        config = transformers.LlamaConfig(**options.sizes)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=options.dtype).eval()
    print(f"transformers {transformers.__version__}, milliseconds per step")
    print(f"attention batch {timing.comparison_heading('unpatched', 'patched', 'constant')}")
    timing.run_each(itertools.product(ATTENTIONS, options.batch), partial(measure, model, options))


if __name__ == "__main__":
    main()
