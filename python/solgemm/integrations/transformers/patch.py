"""Moves a model's linear layers, gated MLPs and experts onto the library, and back."""

import logging

from torch import nn
from tqdm.auto import tqdm

from solgemm._convert import selfcheck
from solgemm._convert.formula import follow
from solgemm._convert.mlp import GatedMlp
from solgemm._convert.packing import Group, Place, unpack_weights
from solgemm._convert.report import Outcome
from solgemm._weights.tensor import is_packed
from solgemm.integrations.transformers import choice, classes, fsdp, layers
from solgemm.integrations.transformers.experts import ExpertsLayer
from solgemm.integrations.transformers.packing import ModelPacker
from solgemm.integrations.transformers.shares import Shares

_logger = logging.getLogger("solgemm")


class Patch(Outcome):
    """What one call of `patch` did. Print it for a summary.

    Attributes:
        changed: Maps a module's name to the function that it now calls: "linear", "swiglu",
            "geglu" or "experts".
        left: Maps the name of a gated MLP, or of a module that holds a matrix and is no
            embedding, to the reason why it was not changed.
        served: The share of the model's weights that solgemm multiplies by, from 0 to 1.
        packed: With `pack=True`, maps the name of each packed layer or stack to the bytes saved.
        dense: With `pack=True`, maps the name of each other one to the reason.
        checks: Has a sentence for each GPU of a kind that solgemm has never run on.
    """

    def __init__(self) -> None:
        super().__init__()
        self.changed: dict[str, str] = {}
        self._shares = Shares(0, 0, 0, {})
        self._changed_modules: list[nn.Module] = []
        self._were_dense: list[Place] = []

    @property
    def served(self) -> float:
        return self._shares.served

    def undo(self) -> None:
        """Unpacks the weights and gives the modules their own classes back.

        If memory runs out, the model still works, and another call goes on from there. Otherwise
        a second call does nothing.
        """
        unpack_weights(place.get() for place in self._were_dense)
        self._were_dense = []
        while self._changed_modules:
            module = self._changed_modules.pop()
            vars(module).pop(layers.CONSTANT_WEIGHTS, None)
            vars(module).pop(layers.PROOF, None)
            for kind in type(module).__mro__:
                if (own_class := layers.own_class_of(kind)) is not kind:
                    classes.replace(module, kind, own_class)

    def __repr__(self) -> str:
        shares = self._shares
        lines = [
            f"solgemm changed {len(self.changed)} modules and left {len(self.left)}",
            *shares.lines("now on solgemm.{}", self.changed),
            *shares.lines("left, as {}", self.left),
            shares.summary(),
            *self.checks,
        ]
        if self.packed or self.dense:
            lines += [self.packing_in_words(), *shares.lines("dense, as {}", self.dense)]
        return "\n".join(lines)


def patch(
    model: nn.Module,
    *,
    force: bool = False,
    constant_weights: bool = False,
    fuse: bool = True,
    pack: bool = False,
) -> Patch:
    """Moves the model's linear layers, gated MLPs and experts onto solgemm, in place.

    Only the modules' classes change, so `state_dict()`, hooks and tied weights stay as they are.
    If it raises, the model is as it was.

    Args:
        model: Any module, already on its device.
        force: Also take layers that no tuned kernel serves, on the CPU or another GPU. They
            become batch-invariant, and probably slower.
        constant_weights: Passed on to every call: a promise that no work queued on the stream
            writes the weights, as in inference.
        fuse: Compute an MLP's gate, up and activation in one call. Without it, a hook or a
            disabled adapter changes no bit of the result.
        pack: Also pack bfloat16 weights into 12 bits, losslessly, and free the dense ones. Those
            that share their memory, are being trained or would be no smaller stay dense.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"solgemm: model is a {type(model).__name__}; expected a torch.nn.Module")
    were_packed = {id(weight) for weight in model.parameters() if is_packed(weight)}
    return _patch(model, force, constant_weights, fuse, pack, were_packed)


def patch_loaded(model: nn.Module, force: bool, constant_weights: bool, fuse: bool) -> Patch:
    """Of a model whose weights were packed as they arrived, on a guess that this corrects."""
    result = _patch(model, force, constant_weights, fuse, pack=True, settled=set())
    served = {id(place.get()) for place in result._were_dense}
    unpack_weights(weight for weight in model.parameters() if id(weight) not in served)
    return result


def _patch(
    model: nn.Module, force: bool, constant_weights: bool, fuse: bool, pack: bool, settled: set[int]
) -> Patch:
    """`settled` has the ids of the weights that are not to be looked at again."""
    result = Patch()
    proofs = {}
    for name, module in model.named_modules():
        chosen = choice.choose(module, choice.Force(force, pack), fuse)
        if isinstance(chosen, str):
            result.left[name] = chosen
        elif chosen is not None:
            proofs[module] = chosen
            result.changed[name] = _function_name(chosen)
    result.checks = selfcheck.prove(_checked_layer(*each, pack) for each in proofs.items())
    for check in result.checks:
        _logger.warning("%s.", check)
    try:
        for module, proof in proofs.items():
            _change(module, proof, constant_weights)
            result._changed_modules.append(module)
        result._shares = Shares.of(model)
        groups = _groups(model, settled)
        result._were_dense = [
            place for group in groups for place in group.values() if pack or place.layer in proofs
        ]
        if pack:
            with tqdm(desc="Packing weights", total=sum(map(len, groups)), unit=" layers") as bar:
                ModelPacker(model, result, force).pack(groups, bar.update)
    except BaseException:
        result.undo()
        raise
    return result


def _function_name(proof: choice.Proof) -> str:
    if isinstance(proof, ExpertsLayer):
        return "experts"
    if not isinstance(proof, GatedMlp):
        return "linear"
    return "swiglu" if proof.activation == "silu" else "geglu"


def _checked_layer(module: nn.Module, proof: choice.Proof, pack: bool) -> selfcheck.Layer:
    if isinstance(proof, GatedMlp):
        return selfcheck.Layer.gated(
            [follow(module, (*path, "weight")) for path in proof.projections],
            proof.activation,
            pack,
        )
    if isinstance(proof, ExpertsLayer):
        return selfcheck.Layer.of(getattr(module, proof.stacks[1]), proof.activation, pack)
    return selfcheck.Layer.of(follow(module, ("weight",)), None, pack)


def _change(module: nn.Module, proof: choice.Proof, constant_weights: bool) -> None:
    patched = layers.patched_class(choice.own_class(module))
    classes.replace(module, fsdp.unwrapped_class(module), patched)
    vars(module)[layers.PROOF] = proof
    if constant_weights and not fsdp.manages(module):  # gathering writes them before each call
        vars(module)[layers.CONSTANT_WEIGHTS] = True


def _groups(model: nn.Module, settled: set[int]) -> list[Group]:
    """The other weights of patched layers, by the product that they feed."""
    groups: dict[nn.Module | Place, Group] = {}
    leaders: dict[nn.Module, nn.Module] = {}
    for name, module in model.named_modules():  # an MLP comes before its layers
        if isinstance(proof := vars(module).get(layers.PROOF), GatedMlp):
            leaders |= {follow(module, path): module for path in proof.projections}
        for place in layers.served_places(module):
            if id(place.get()) not in settled:
                groups.setdefault(leaders.get(module, place), {})[place.name_in(name)] = place
    return list(groups.values())
