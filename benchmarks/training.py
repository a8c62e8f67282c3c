"""A forward and backward pass through four layers of a real model's shape, patched and not.

--batch counts tokens, which come in sequences of 2048 if they can. There is no embedding, head or
optimiser, which would be the same on both sides. --tuning says what is trained:
  full      every weight
  lora      adapters of rank 16 on q and v, by peft
  lora-all  the same on every linear layer
A compiled model has each layer compiled. Memory is a step's peak above what it starts with.
The target is a speed-up of 1 or more, in no more memory.
"""

import argparse
import copy
import itertools
import math
from functools import partial

import peft
import torch
import transformers
from torch import Tensor

import shapes
import solgemm
import timing

SEQUENCE = 2048
ADAPTED = {"full": None, "lora": ["q_proj", "v_proj"], "lora-all": "all-linear"}
# Of the input's gradient, by rounding alone; an unrelated result would differ by 1.4.
LARGEST_DIFFERENCE = 0.1


def step(model: transformers.PreTrainedModel, x: Tensor, grad: Tensor) -> Tensor:
    with torch.enable_grad():
        result = model(inputs_embeds=x, use_cache=False).last_hidden_state
    trained = [parameter for parameter in model.layers.parameters() if parameter.requires_grad]
    return torch.autograd.grad(result, [x, *trained], grad)[0]


def peak_mebibytes(run: timing.Step, device: str) -> float:
    if device == "cpu":
        return math.nan
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def measure(
    base: transformers.PreTrainedModel, options: argparse.Namespace, part: tuple[str, str, int]
) -> str:
    form, tuning, tokens = part
    unpatched = copy.deepcopy(base)
    if ADAPTED[tuning]:
        adapter = peft.LoraConfig(r=16, target_modules=ADAPTED[tuning], init_lora_weights=False)
        peft.get_peft_model(unpatched, adapter)
    models = {"unpatched": unpatched, "patched": copy.deepcopy(unpatched)}
    solgemm.patch(models["patched"], force=options.toy)

    length = tokens if tokens % SEQUENCE else SEQUENCE
    shape = (tokens // length, length, options.sizes["hidden_size"])
    x, grad = (torch.randn(shape, device=options.device, dtype=options.dtype) for _ in range(2))
    torch.compiler.reset()
    steps = {}
    for name, model in models.items():
        for layer in model.layers if form == "compiled" else ():
            layer.compile(dynamic=False)
        run = partial(step, model, x.requires_grad_(), grad)
        steps[name] = timing.Captured(run, run())
    times = timing.time_steps(steps, options, LARGEST_DIFFERENCE)
    peaks = "".join(f" {peak_mebibytes(s.run, options.device):9.0f}" for s in steps.values())
    return f"{form:8} {tuning:8} {tokens:6} {timing.comparison(times, 1e3)}{peaks}"


def main() -> None:
    options = timing.parse_options(
        __doc__,
        [4096],
        rounds=6,
        layers=4,
        defaults={"model": ["llama-8b"]},
        model=list(shapes.MODELS),
        form=("eager", "compiled"),
        tuning=tuple(ADAPTED),
    )
    print(f"transformers {transformers.__version__}, peft {peft.__version__}; ms, then MiB")
    heading = timing.comparison_heading("unpatched", "patched")
    layers = options.sizes["num_hidden_layers"]
    for name in options.model:
        options.sizes = shapes.sizes(name, options.toy, layers) | {"vocab_size": 8}
        with torch.device(options.device):
            config = transformers.AutoConfig.for_model(**shapes.config(options.sizes))
            base = transformers.AutoModel.from_config(
                config.get_text_config(), dtype=options.dtype
            ).train()
        print(f"{name}\nform     tuning   tokens {heading} unpatched   patched")
        parts = itertools.product(options.form, options.tuning, options.batch)
        timing.run_each(parts, partial(measure, base, options))


if __name__ == "__main__":
    main()
