"""Decides which of a model's modules to patch, and says why not the others."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from solgemm._convert import mlp
from solgemm._convert.choice import holds_matrices, sizes_obstacle, weight_obstacle
from solgemm._convert.formula import UnprovenError, follow
from solgemm._ops import kernels
from solgemm._ops.functions import supports
from solgemm._torch import own_children, own_parameters
from solgemm.integrations.transformers import conventions, experts, fsdp, layers

Proof = layers.LinearLayer | mlp.GatedMlp | experts.ExpertsLayer


class Force(NamedTuple):
    """Which layers to take though no tuned kernel serves them."""

    all: bool
    for_packing: bool


class _LeftAloneError(Exception):
    """Why a module stays as it is."""


class _UntunedError(_LeftAloneError):
    """Only force=True would change it."""


def choose(module: nn.Module, force: Force, fuse: bool) -> Proof | str | None:
    """The proof to patch the module with, or why not; None if it is no concern of ours."""
    if layers.PROOF in vars(module):
        return "it is already patched"
    try:
        if isinstance(module, nn.Linear):
            return _linear_layer(module, force)
        if experts.has_experts(own_class(module)):
            return _experts_layer(module, force)
        if fuse and len(own_children(module)) > 1 and (proof := _gated_mlp(module, force)):
            return proof
        if hasattr(module, "in_features") or holds_matrices(module):
            return _other_kind(module)
    except (_LeftAloneError, UnprovenError) as reason:
        return str(reason)
    return None


def likely_weights(model: nn.Module) -> set[str]:
    """The names of those that will be served, as far as a model with no values tells."""
    names: set[str] = set()
    for prefix, module in model.named_modules():
        if isinstance(module, nn.Linear) or experts.has_experts(type(module)):
            with suppress(UnprovenError):
                proof = layers.prove(module, type(module))
                own = proof.stacks if isinstance(proof, experts.ExpertsLayer) else ("weight",)
                names.update(f"{prefix}.{name}" for name in own)
    return names


def own_class(module: nn.Module) -> type[nn.Module]:
    return layers.own_class_of(fsdp.unwrapped_class(module))


def _other_kind(module: nn.Module) -> str:
    return f"it is a {layers.describe(own_class(module))}, not a plain nn.Linear"


def _require_class_forward(module: nn.Module) -> None:
    if not layers.runs_class_forward(module):
        raise _LeftAloneError("its forward has been replaced")


def _linear_layer(layer: nn.Module, force: Force) -> Proof:
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        raise _LeftAloneError("nn.MultiheadAttention reads its weight, and never calls it")
    proof = layers.prove(layer, own_class(layer))
    _require_class_forward(layer)
    weight = _weight_in_a_call(layer, "weight", dims=2)
    if not supports(weight):
        _require_force(weight, force, "PyTorch is faster on rows of its length")
    return proof


def _experts_layer(module: nn.Module, force: Force) -> Proof:
    proof = experts.prove(module, own_class(module))
    _require_class_forward(module)
    if not experts.has_usual_implementation(module):
        raise _LeftAloneError("its experts_implementation is not one of transformers' own")
    _, down = (_weight_in_a_call(module, name, dims=3) for name in proof.stacks)
    if obstacle := sizes_obstacle(module.get_parameter(proof.stacks[1]).shape):
        raise _LeftAloneError(obstacle)
    if not supports(down):
        _require_force(down, force, "only the portable kernel serves experts on its GPU")
    return proof


def _weight_in_a_call(layer: nn.Module, name: str, dims: int) -> Tensor:
    weight = {**vars(layer), **own_parameters(layer)}.get(name)  # a property would run code
    if weight is None:
        raise _LeftAloneError("its weight is computed for each call")
    if device := fsdp.gathering_device(layer, weight):
        weight = _stand_in(weight, weight.dtype, device)
    if obstacle := weight_obstacle(weight, dims):
        raise _LeftAloneError(obstacle)
    is_cast = weight.dtype is torch.float32
    return _stand_in(weight, torch.bfloat16, weight.device) if is_cast else weight


def _require_force(weight: Tensor, force: Force, beside_a_tuned_kernel: str) -> None:
    try:
        kernel = kernels.kernel_of(weight.device, weight.dtype, weight.shape[-1])
    except RuntimeError as error:  # not even the portable kernel runs there
        raise _LeftAloneError(str(error).removeprefix("solgemm: ")) from error
    if force.all or kernels.takes_portable(weight, force.for_packing):
        return
    if kernel in kernels.UNTUNED:
        raise _UntunedError(f"only the {kernel} kernel serves it, which needs force=True")
    raise _UntunedError(f"{beside_a_tuned_kernel}, so it needs force=True")


def _stand_in(weight: Tensor, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """The first rows or experts of a weight, as a call will see it once it is gathered or cast."""
    return torch.empty((min(weight.shape[0], 8), *weight.shape[1:]), dtype=dtype, device=device)


def _gated_mlp(module: nn.Module, force: Force) -> Proof | None:
    named_projections = conventions.gate_and_up(module)
    try:
        proof = mlp.prove(module, own_class(module))
    except UnprovenError:
        if not named_projections:
            return None
        # The code around layers of another kind is other code too, but they are the cause.
        for name in named_projections:
            _require_projection(name, getattr(module, name), force)
        raise
    _require_class_forward(module)
    for path in proof.projections:
        _require_projection(".".join(path), follow(module, path), force)
    weights = [follow(module, (*path, "weight")) for path in proof.projections]
    if obstacle := mlp.weights_obstacle(weights):
        raise _LeftAloneError(obstacle)
    for path in (*proof.projections, *proof.inlined):
        if layers.is_hooked(follow(module, path)):
            raise _LeftAloneError(f"{'.'.join(path)} is hooked")
    return proof


def _require_projection(name: str, layer: nn.Module, force: Force) -> None:
    if not isinstance(layer, nn.Linear):
        raise _LeftAloneError(f"{name}: {_other_kind(layer)}")
    try:
        if layers.PROOF not in vars(layer):
            _linear_layer(layer, force)
    except _UntunedError:
        raise
    except (_LeftAloneError, UnprovenError) as reason:
        raise _LeftAloneError(f"{name}: {reason}") from reason
    if layer.bias is not None:
        raise _LeftAloneError(f"{name} has a bias")
