"""Moves a model's linear layers and gated MLPs onto the library, and back."""

from torch import nn

from solgemm import _choice, _classes, _layers, _mlp, _packing, _report
from solgemm._formula import follow
from solgemm.integrations import fsdp


class Patch:
    """What one call of `patch` did. Print it for a summary.

    Attributes:
        changed: Maps a module's name to the function that it now calls: "linear", "swiglu" or
            "geglu".
        left: Maps the name of a gated MLP, or of a module that holds a matrix and is no
            embedding, to the reason why it was not changed.
        served: The share of the model's weights that solgemm multiplies by, from 0 to 1.
        packed: With `pack=True`, maps the name of each packed layer to the bytes saved.
        dense: With `pack=True`, maps the name of each other patched layer to the reason.
    """

    def __init__(self) -> None:
        self.changed: dict[str, str] = {}
        self.left: dict[str, str] = {}
        self.packed: dict[str, int] = {}
        self.dense: dict[str, str] = {}
        self._shares = _report.Shares(0, 0, 0, {})
        self._modules: list[nn.Module] = []
        self._were_dense: list[nn.Module] = []

    @property
    def served(self) -> float:
        return self._shares.served

    def undo(self) -> None:
        """Unpacks the weights and gives the modules their own classes back.

        If memory runs out, the model still works, and another call goes on from there. Otherwise
        a second call does nothing.
        """
        _packing.unpack_layers(self._were_dense)
        self._were_dense = []
        while self._modules:
            module = self._modules.pop()
            vars(module).pop(_layers.CONSTANT_WEIGHTS, None)
            vars(module).pop(_layers.PROOF, None)
            for kind in type(module).__mro__:
                if (own_class := _layers.own_class_of(kind)) is not kind:
                    _classes.replace(module, kind, own_class)

    def __repr__(self) -> str:
        shares = self._shares
        lines = [
            f"solgemm changed {len(self.changed)} modules and left {len(self.left)}",
            *shares.lines((name, f"now on solgemm.{how}") for name, how in self.changed.items()),
            *shares.lines((name, f"left, as {why}") for name, why in self.left.items()),
            shares.summary(),
        ]
        if self.packed or self.dense:
            saved = _report.size_in_words(sum(self.packed.values()))
            lines.append(f"It packed {len(self.packed)} weights, which saves {saved}")
            lines += shares.lines((name, f"dense, as {why}") for name, why in self.dense.items())
        return "\n".join(lines)


def patch(
    model: nn.Module,
    *,
    force: bool = False,
    constant_weights: bool = False,
    fuse: bool = True,
    pack: bool = False,
) -> Patch:
    """Moves the model's linear layers and gated MLPs onto solgemm, in place.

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
            that are tied, being trained or would be no smaller stay dense.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"solgemm: model is a {type(model).__name__}; expected a torch.nn.Module")
    result = Patch()
    proofs = {}
    for name, module in model.named_modules():
        choice = _choice.choose(module, force, fuse)
        if isinstance(choice, str):
            result.left[name] = choice
        elif choice is not None:
            proofs[module] = choice
            is_mlp = isinstance(choice, _mlp.GatedMlp)
            result.changed[name] = _mlp.function_name(choice) if is_mlp else "linear"  # type: ignore[arg-type]
    try:
        for module, proof in proofs.items():
            _change(module, proof, constant_weights)
            result._modules.append(module)
        result._shares = _report.Shares.of(model)
        groups = _dense_layers(model)
        result._were_dense = [
            layer for group in groups for layer in group.values() if pack or layer in proofs
        ]
        if pack:
            result.packed, result.dense = _packing.pack_layers(model, groups, force)
    except BaseException:
        result.undo()
        raise
    return result


def _change(module: nn.Module, proof: _choice.Proof, constant_weights: bool) -> None:
    patched = _layers.patched_class(_choice.own_class(module))
    _classes.replace(module, fsdp.unwrapped_class(module), patched)
    vars(module)[_layers.PROOF] = proof
    if constant_weights and not fsdp.manages(module):  # gathering writes them before each call
        vars(module)[_layers.CONSTANT_WEIGHTS] = True


def _dense_layers(model: nn.Module) -> list[_packing.Layers]:
    """The patched linear layers that are not packed, grouped by the call that they feed."""
    names = {module: name for name, module in model.named_modules()}
    groups: dict[nn.Module, _packing.Layers] = {}
    leaders: dict[nn.Module, nn.Module] = {}
    for module, name in names.items():  # an MLP comes before its layers
        proof = vars(module).get(_layers.PROOF)
        if isinstance(proof, _mlp.GatedMlp):
            leaders |= {follow(module, path): module for path in proof.projections}
        elif proof is not None and not _packing.is_packed(module):
            groups.setdefault(leaders.get(module, module), {})[name] = module
    return list(groups.values())
