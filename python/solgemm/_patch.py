"""Moves a model's linear layers and gated MLPs onto the library, and back."""

from collections import defaultdict

from torch import nn

from solgemm import _layers, _mlp
from solgemm._native import operators

_UNTUNED_KERNELS = ("cpu", "portable")


class Patch:
    """What one call of `patch` did. Print it for a summary.

    Attributes:
        changed: Maps a module's name to the function that it now calls: "linear" or "swiglu".
        left: Maps the name of a linear layer or gated MLP that was not changed to the reason.
    """

    def __init__(self) -> None:
        self.changed: dict[str, str] = {}
        self.left: dict[str, str] = {}
        self._modules: list[nn.Module] = []

    def undo(self) -> None:
        """Gives the changed modules their own classes back. A second call does nothing."""
        while self._modules:
            module = self._modules.pop()
            vars(module).pop(_layers.CONSTANT_WEIGHTS, None)
            if original := _layers.original_class(module):
                module.__class__ = original

    def __repr__(self) -> str:
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for name, function in self.changed.items():
            groups[f"now on solgemm.{function}"].append(name)
        for name, reason in self.left.items():
            groups[f"left, as {reason}"].append(name)
        lines = [f"solgemm changed {len(self.changed)} modules and left {len(self.left)}"]
        for outcome, names in groups.items():
            example = (names[0] or "the model itself") + (", ..." if len(names) > 1 else "")
            lines.append(f"  {len(names)} {outcome} ({example})")
        return "\n".join(lines)


class _LeftAloneError(Exception):
    """Why a module stays as it is."""


def patch(model: nn.Module, *, force: bool = False, constant_weights: bool = False) -> Patch:
    """Moves the model's linear layers and Llama-style MLPs onto solgemm, in place.

    Only the modules' classes change, so no weight is copied, and `state_dict()`, hooks and tied
    weights stay as they are.

    Args:
        model: Any module, already on its device and in float16 or bfloat16.
        force: Also take layers that no tuned kernel serves, on the CPU or another GPU. They
            become batch-invariant, and probably slower.
        constant_weights: Passed on to every call: a promise that no work queued on the stream
            writes the weights, as in inference.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"solgemm: model is a {type(model).__name__}; expected a torch.nn.Module")
    result = Patch()
    new_classes = {}
    for name, module in model.named_modules():
        is_mlp = bool(_mlp.projection_names(module))
        if not is_mlp and not _is_linear_layer(module):
            continue
        try:
            if _layers.original_class(module):
                raise _LeftAloneError("it is already patched")
            if "forward" in vars(module):
                raise _LeftAloneError("its forward has been replaced")
            new_classes[module] = (_mlp_class if is_mlp else _linear_class)(module, force)
            result.changed[name] = "swiglu" if is_mlp else "linear"
        except _LeftAloneError as reason:
            result.left[name] = str(reason)
    # Last, so that an error above leaves the model as it was.
    for module, new_class in new_classes.items():
        module.__class__ = new_class
        if constant_weights:
            setattr(module, _layers.CONSTANT_WEIGHTS, True)
        result._modules.append(module)
    return result


def _is_linear_layer(module: nn.Module) -> bool:
    # Quantised layers and adapters seldom inherit from nn.Linear; GPT-2's is called Conv1D.
    return hasattr(module, "in_features") or type(module).__name__ == "Conv1D"


def _linear_class(module: nn.Module, force: bool) -> type[nn.Module]:
    if type(module) is not nn.Linear:
        kind = type(module)
        raise _LeftAloneError(f"it is a {kind.__module__}.{kind.__name__}, not a plain nn.Linear")
    if obstacle := _layers.weight_obstacle(module.weight):
        raise _LeftAloneError(obstacle)
    _require_kernel(module, force)
    return _layers.Linear


def _mlp_class(module: nn.Module, force: bool) -> type[nn.Module]:
    mlp = _mlp.recognise(module)
    if mlp is None:
        raise _LeftAloneError("it does not compute exactly down(silu(gate) * up)")
    if obstacle := _layers.fusion_obstacle(module, mlp):
        raise _LeftAloneError(obstacle)
    for name in mlp.projections:
        _require_kernel(module.get_submodule(name), force)
    return _layers.fused_class_for(module, mlp)


def _require_kernel(layer: nn.Module, force: bool) -> None:
    try:
        kernel = operators._kernel_name(layer.weight)
    except RuntimeError as error:
        raise _LeftAloneError(str(error).removeprefix("solgemm: ")) from error
    if kernel in _UNTUNED_KERNELS and not force:
        raise _LeftAloneError(f"only the {kernel} kernel serves it, which needs force=True")
