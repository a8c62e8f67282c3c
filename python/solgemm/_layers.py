"""The classes that patch gives to modules.

Each is a subclass that replaces forward alone. A model can be cast, hooked, quantised or wrapped
after it was patched, so every call checks that the library still applies, and otherwise runs the
original forward.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_globals

from solgemm._mlp import Mlp
from solgemm._ops import linear, swiglu

CONSTANT_WEIGHTS = "_solgemm_constant_weights"  # marks a module, as an attribute
_PLAIN_TENSORS = (nn.Parameter, Tensor)
_DTYPES = (torch.float16, torch.bfloat16)
_fused_classes: dict[tuple[type, Mlp, type], type[nn.Module]] = {}


def weight_obstacle(weight: Tensor) -> str | None:
    """Why the library cannot use this weight where it lies, if it cannot."""
    if type(weight) not in _PLAIN_TENSORS or weight.layout is not torch.strided:
        return "its weight is not a plain tensor (quantised, sparse or sharded)"
    if weight.dtype not in _DTYPES:
        return "its weight is not float16 or bfloat16"
    if not (weight.is_cuda or weight.is_cpu):
        return "its weight is not on a CUDA or CPU device"
    if not weight.is_contiguous() and (weight.stride(1) != 1 or weight.stride(0) < weight.size(1)):
        return "its weight's rows are not contiguous"
    return None


def fusion_obstacle(module: nn.Module, mlp: Mlp) -> str | None:
    """Why swiglu cannot stand in for calls of the MLP's children, if it cannot."""
    if module_globals._global_forward_hooks or module_globals._global_forward_pre_hooks:
        return "global module hooks must see each projection"
    for name in mlp.children:
        child = getattr(module, name)
        if (
            child._forward_hooks
            or child._forward_pre_hooks
            or child._backward_hooks
            or child._backward_pre_hooks
            or "forward" in child.__dict__
        ):
            return f"{name} is hooked"
        if name == mlp.activation:
            continue
        if type(child) is not Linear and type(child) is not nn.Linear:
            return f"{name} is not a plain nn.Linear"
        if child.bias is not None:
            return f"{name} has a bias"
        if obstacle := weight_obstacle(child.weight):
            return f"{name}: {obstacle}"
    return None


def _takes_input(x: Tensor) -> bool:
    if type(x) is not Tensor or x.is_nested or x.layout is not torch.strided:
        return False
    # On CUDA, autocast can also ask for float32.
    return not torch.is_autocast_enabled("cuda") or torch.get_autocast_dtype("cuda") in _DTYPES


def _is_constant(module: nn.Module, weight: Tensor) -> bool:
    # Pruning and weight norm compute a plain tensor just before each call.
    return CONSTANT_WEIGHTS in module.__dict__ and type(weight) is nn.Parameter


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        own: dict[str, Any] = self._parameters  # a microsecond faster than self.weight
        weight = own["weight"] if "weight" in own else self.weight  # noqa: SIM401
        bias = own["bias"] if "bias" in own else self.bias  # noqa: SIM401
        if weight_obstacle(weight) is None and _takes_input(input):
            return linear(input, weight, bias, constant_weights=_is_constant(self, weight))
        return nn.Linear.forward(self, input)


class _FusedMlp(nn.Module):
    _original: ClassVar[type[nn.Module]]
    _mlp: ClassVar[Mlp]
    _activation: ClassVar[type]

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Any:  # noqa: ANN401
        mlp = self._mlp
        if (
            len(args) == 1
            and not kwargs
            and _takes_input(args[0])
            and (mlp.activation is None or type(getattr(self, mlp.activation)) is self._activation)
            and fusion_obstacle(self, mlp) is None
        ):
            weights = [getattr(self, name).weight for name in mlp.projections]
            constant = all(_is_constant(self, weight) for weight in weights)
            hidden = swiglu(args[0], *weights, constant_weights=constant)
            return self.down_proj(hidden)  # type: ignore[operator]
        return self._original.forward(self, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # The class is made at run time, so pickle cannot find it by name.
        state = self.__getstate__()  # type: ignore[no-untyped-call]
        return _new_fused_mlp, (self._original, self._mlp, self._activation), state


def fused_class_for(module: nn.Module, mlp: Mlp) -> type[nn.Module]:
    activation = getattr(module, mlp.activation) if mlp.activation else None
    return _fused_class(type(module), mlp, type(activation))


def original_class(module: nn.Module) -> type[nn.Module] | None:
    """The class that a patched module had before; None if it is not patched."""
    return nn.Linear if type(module) is Linear else vars(type(module)).get("_original")


def _fused_class(original: type[nn.Module], mlp: Mlp, activation: type) -> type[nn.Module]:
    # The name is kept, because device maps and wrapping policies go by it.
    members = {"_original": original, "_mlp": mlp, "_activation": activation}
    key = (original, mlp, activation)
    if key not in _fused_classes:
        _fused_classes[key] = type(original.__name__, (_FusedMlp, original), members)
    return _fused_classes[key]


def _new_fused_mlp(original: type[nn.Module], mlp: Mlp, activation: type) -> nn.Module:
    return object.__new__(_fused_class(original, mlp, activation))
