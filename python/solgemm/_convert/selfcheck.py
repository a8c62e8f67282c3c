"""Checks the kernels on a kind of GPU that solgemm has never run on, before a model is served."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from solgemm._ops import kernels
from solgemm._ops.activations import expert_activation
from solgemm._ops.experts.function import experts
from solgemm._ops.experts.gradients import by_pytorch
from solgemm._ops.functions import multiply
from solgemm._weights.tensor import pack

PROVEN_CARDS = ("H100", "H200")
BATCHES = (300, 64, 7, 1)  # the first has all the rows
_TOP_K = 8
_ROUNDINGS = 8  # PyTorch's result has several of its own

Call = Callable[[int], Tensor]  # of the first so many tokens


class Layer(NamedTuple):
    """All that decides which kernels a layer runs."""

    shape: tuple[int, ...]  # of its weight; with experts, of the stack of down weights
    dtype: torch.dtype
    device: torch.device
    activation: str | None = None
    is_packed: bool = False

    @classmethod
    def of(cls, weight: Tensor, activation: str | None, packs: bool) -> "Layer":
        dtype = torch.bfloat16 if weight.dtype is torch.float32 else weight.dtype  # under autocast
        can_pack = weight.dtype is torch.bfloat16
        return cls(tuple(weight.shape), dtype, weight.device, activation, packs and can_pack)

    @classmethod
    def gated(cls, weights: list[Tensor], activation: str, packs: bool) -> "Layer":
        """Of a gate and an up weight, or of one that holds both."""
        rows, columns = weights[0].shape
        return cls.of(weights[0], activation, packs)._replace(shape=(len(weights) * rows, columns))

    def __str__(self) -> str:
        sizes = " x ".join(map(str, self.shape))
        kind = "experts" if len(self.shape) == 3 else "layer"
        return f"{kind} {sizes}" + (f" with {self.activation}" if self.activation else "")


class WrongResultError(RuntimeError):
    pass


class Calls(NamedTuple):
    pytorch: Call
    dense: Call
    packed: Call | None


def calls_of(layer: Layer, tokens: int) -> Calls:
    """On random values, which leave the process's own generator alone."""
    generator = torch.Generator(layer.device).manual_seed(0)

    def normal(*shape: int, scale: float | None = None) -> Tensor:
        values = torch.empty(shape, dtype=layer.dtype, device=layer.device)
        values.normal_(std=scale or max(shape[-1], 1) ** -0.5, generator=generator)
        values.view(-1)[::3001] = 0  # exceptions, as trained weights have
        return values

    weights = [normal(*layer.shape)]
    theirs: Callable[..., Tensor]
    if len(layer.shape) == 3:
        count, hidden, inner = layer.shape
        weights.insert(
            0, normal(count, inner if layer.activation == "relu2" else 2 * inner, hidden)
        )
        scores, ids = normal(tokens, count, scale=1).float().topk(min(_TOP_K, count))
        inputs = [normal(tokens, hidden, scale=1), ids, scores.softmax(-1)]
        theirs, ours = (partial(f, activation=str(layer.activation)) for f in (by_pytorch, experts))
    else:
        inputs = [normal(tokens, layer.shape[1], scale=1)]
        theirs, ours = (partial(f, layer.activation) for f in (_pytorch_product, _our_product))

    def call(function: Callable[..., Tensor], own_weights: list[Tensor], count: int) -> Tensor:
        x, *routing = (each[:count] for each in inputs)
        return function(x, *own_weights, *routing)

    packed = partial(call, ours, list(map(pack, weights))) if layer.is_packed else None
    return Calls(partial(call, theirs, weights), partial(call, ours, weights), packed)


def _pytorch_product(activation: str | None, x: Tensor, weight: Tensor) -> Tensor:
    result = F.linear(x, weight)
    return expert_activation(activation).function(result) if activation else result


def _our_product(activation: str | None, x: Tensor, weight: Tensor) -> Tensor:
    return multiply(x, weight, None, activation, None, False, None)


def check(calls: Calls) -> None:
    expected, whole = calls.pytorch(BATCHES[0]).float(), calls.dense(BATCHES[0])
    bound = _ROUNDINGS * torch.finfo(whole.dtype).eps * (expected.abs() + 1)
    if not ((whole - expected).abs() <= bound).all():
        raise WrongResultError("its result is not PyTorch's")
    for batch in BATCHES:
        if not torch.equal(calls.dense(batch), whole[:batch]):
            raise WrongResultError(f"a row has other bits in a batch of {batch}")
        if calls.packed and not torch.equal(calls.packed(batch), whole[:batch]):
            raise WrongResultError(f"packed weights give other bits in a batch of {batch}")


def card_of(device: torch.device) -> str | None:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else None


def is_proven(device: torch.device) -> bool:
    card = card_of(device)
    return card is None or any(proven in card.split() for proven in PROVEN_CARDS)


def prove(layers: Iterable[Layer]) -> list[str]:
    """Returns a sentence for each GPU that needed it.

    One whose tuned kernels fail is sent to the portable ones, for the rest of the process.
    """
    distinct = list(dict.fromkeys(layers))
    devices = dict.fromkeys(layer.device for layer in distinct if not is_proven(layer.device))
    return [
        _prove_on(device, [own for own in distinct if own.device == device]) for device in devices
    ]


def _prove_on(device: torch.device, layers: list[Layer]) -> str:
    new = f"solgemm has never run on this {card_of(device)}"
    unmeasured = "Its speed there is unmeasured"
    if (failure := _first_failure(layers)) is None:
        return f"{new}, so it checked each kind of layer first. {unmeasured}"
    if kernels.tuned_kernel(device) is not None:
        kernels.use_portable(device)
        tuned_failure, failure = failure, _first_failure(layers)
        if failure is None:
            return (
                f"{new}, and its tuned kernel failed a check ({tuned_failure}), so it uses the "
                f"portable one. {unmeasured}"
            )
        failure = f"{tuned_failure}; then, with the portable kernel, {failure}"
    raise RuntimeError(
        f"{new}, and fails its check there: {failure}. After a fault on the GPU, start again with "
        "SOLGEMM_PLAN=portable. `python -m solgemm.check` prints a table for a report"
    )


def _first_failure(layers: list[Layer]) -> str | None:
    for layer in layers:
        try:
            with torch.no_grad(), torch.autocast(layer.device.type, enabled=False):
                check(calls_of(layer, BATCHES[0]))
        except torch.OutOfMemoryError:
            raise  # no fault of the kernel's
        except RuntimeError as error:
            return f"{layer}: {str(error).splitlines()[0].removeprefix('solgemm: ')}"
    return None
