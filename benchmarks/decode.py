"""One decode step of a Hugging Face model of Llama 3.1 8B's shape, patched and not.

The weights are random, the step writes the last token of a static cache of 256, and both models
run as CUDA graphs. Attention is timed in two forms, the same for both models:
  stock     transformers' own, which copies the cache once per query head when there is a mask
  unmasked  the same function with no mask (a full cache needs none), which reads it in place
The column "constant" is the model patched with constant_weights=True. In bfloat16, "packed" is a
copy that also has pack=True.
"""

import argparse
import copy
import itertools
from functools import partial

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import solgemm
import timing
import weights

CACHE_TOKENS = 256
ATTENTIONS = {"stock": "sdpa", "unmasked": "unmasked"}
# Rounding differences grow through 32 random layers; an unrelated result would differ by 1.4.
LARGEST_DIFFERENCE = 0.3


def measure(
    model: transformers.PreTrainedModel,
    packed: transformers.PreTrainedModel | None,
    options: argparse.Namespace,
    part: tuple[str, int],
) -> str:
    attention, batch = part
    config, device = model.config, options.device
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

    def step(model: transformers.PreTrainedModel) -> torch.Tensor:
        model.config._attn_implementation = ATTENTIONS[attention]
        lengths.fill_(CACHE_TOKENS - 1)  # so that every replay decodes the same token
        logits: torch.Tensor = model(
            tokens,
            attention_mask=mask if attention == "stock" else None,
            position_ids=positions,
            past_key_values=cache,
        ).logits
        return logits

    def patched_steps() -> dict[str, timing.Captured]:
        steps = {}
        for name in ("patched", "constant"):
            patch = solgemm.patch(model, force=True, constant_weights=name == "constant")
            try:
                if patch.left:
                    raise RuntimeError(str(patch))
                steps[name] = timing.captured(partial(step, model), device)
            finally:
                patch.undo()
        if packed is not None:
            steps["packed"] = timing.captured(partial(step, packed), device)
        return steps

    with sdpa_kernel(SDPBackend.MATH):  # the default attention need not repeat its own bits
        timing.require_same_bits(patched_steps())
    steps = {"unpatched": timing.captured(partial(step, model), device)} | patched_steps()
    times = timing.time_steps(steps, options, LARGEST_DIFFERENCE)
    return f"{attention:9} {batch:5} {timing.comparison(times, 1e3)}"


def main() -> None:
    options = timing.parse_options(
        __doc__, [1, 16, 64, 256], rounds=10, layers=32, attention=tuple(ATTENTIONS)
    )
    transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
    with torch.device(options.device):
        config = transformers.LlamaConfig(**options.sizes)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=options.dtype).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            weights.add_exceptions(module.weight.data)
    packed, names = None, ["unpatched", "patched", "constant"]
    if options.dtype is torch.bfloat16:
        packed = copy.deepcopy(model)
        print(solgemm.patch(packed, force=True, constant_weights=True, pack=True))
        names.append("packed")
    print(f"transformers {transformers.__version__}, milliseconds per step")
    print(f"attention batch {timing.comparison_heading(*names)}")
    parts = itertools.product(options.attention, options.batch)
    timing.run_each(parts, partial(measure, model, packed, options))


if __name__ == "__main__":
    main()
