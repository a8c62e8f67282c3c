"""What a patched module does when it is called.

A model can be cast, hooked, quantised or wrapped after it was patched. So every call checks that
the library still computes what the module's own code would, and otherwise runs that code.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F  # noqa: F401 (see _subclass)
from torch import Tensor, nn, strided
from torch.compiler import is_compiling

from solgemm import _torch
from solgemm._convert import formula, mlp
from solgemm._convert.choice import DTYPES, sizes_obstacle, weight_obstacle
from solgemm._convert.formula import UnprovenError, follow
from solgemm._convert.mlp import GatedMlp
from solgemm._convert.packing import Place
from solgemm._ops.experts.function import experts as run_experts
from solgemm._ops.functions import geglu, linear, swiglu
from solgemm._torch import PLAIN_TENSORS, has_autocast, has_function_mode, own_parameters
from solgemm._weights.tensor import PackedWeight
from solgemm.integrations.transformers import accelerate, conventions, experts
from solgemm.integrations.transformers.experts import ExpertsLayer
from solgemm.integrations.transformers.packing import Packable

# Attributes of a patched module. Without a proof it runs its own code.
PROOF = "_solgemm_proof"
CONSTANT_WEIGHTS = "_solgemm_constant_weights"

_PLAIN_FORWARD = ("torch.nn.modules.linear", "Linear.forward")
_patched_classes: dict[type[nn.Module], type[nn.Module]] = {}


class LinearLayer(NamedTuple):
    """The proof that a layer computes `x @ weight.T + bias` while its class has this forward."""

    own_class: type[nn.Module]
    forward: Callable[..., Any]
    adds_bias_apart: bool  # after rounding, and so with type promotion


def prove(module: nn.Module, own_class: type[nn.Module]) -> LinearLayer | GatedMlp | ExpertsLayer:
    if experts.has_experts(own_class):
        return experts.prove(module, own_class)
    if not issubclass(own_class, nn.Linear):
        return mlp.prove(module, own_class)
    forward = own_class.forward
    name = experts.home_of(forward)
    if name != _PLAIN_FORWARD and name not in conventions.LINEAR_FORWARDS:
        raise UnprovenError(f"it is a {describe(own_class)}, whose forward is not nn.Linear's")
    for member in ("weight", "bias", "__call__", "__getattr__", "__getattribute__"):
        if getattr(own_class, member, None) is not getattr(nn.Linear, member, None):
            raise UnprovenError(f"it is a {describe(own_class)}, which redefines {member}")
    return LinearLayer(own_class, forward, adds_bias_apart=name != _PLAIN_FORWARD)


def served_places(module: nn.Module) -> list[Place]:
    """Of the weights that a patched module multiplies by itself."""
    proof = vars(module).get(PROOF)
    if isinstance(proof, ExpertsLayer):
        return [Place(module, name) for name in proof.stacks]
    return [Place(module)] if isinstance(proof, LinearLayer) else []


def describe(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def runs_class_forward(module: nn.Module) -> bool:
    """Whether a call ends in the forward of the module's class, perhaps through a device_map."""
    name = accelerate.SAVED_FORWARD if accelerate.has_hook(module) else "forward"
    if name not in module.__dict__:
        return True
    bound = module.__dict__[name]
    return follow(bound, ("__func__",)) is type(module).forward and bound.__self__ is module


def is_hooked(module: nn.Module) -> bool:
    """Whether anything would miss a call of the module that is fused away."""
    if _torch.has_hooks(module):
        return True
    return "forward" in module.__dict__ and (
        not runs_class_forward(module)
        or (accelerate.has_hook(module) and not accelerate.hook_only_moves_inputs(module))
    )


def _takes_input(x: Tensor) -> bool:
    if type(x) not in PLAIN_TENSORS or x.is_nested or x.layout is not strided:
        return False
    # A mode may redefine F.linear. PyTorch's own, for tracing and default devices, do not.
    # PyTorch 2.10 cannot compile the quick test.
    return not (is_compiling() or has_function_mode()) or all(
        type(mode).__module__.startswith("torch.") for mode in _torch.function_modes()
    )


def _operands(layer: nn.Module) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of a patched linear layer, if the library can now take them."""
    proof = layer.__dict__.get(PROOF)
    if type(proof) is not LinearLayer or proof.own_class.forward is not proof.forward:
        return None
    own = own_parameters(layer)
    if "weight" not in own or "bias" not in own:
        own = {**layer.__dict__, **own}  # where pruning and DataParallel put them
        if "weight" not in own or "bias" not in own:
            return None
    weight, bias = own["weight"], own["bias"]
    # Each attribute of a packed weight costs microseconds to read, and its buffer's do not.
    if type(weight) is PackedWeight and weight._is_matrix:
        dtype, memory = torch.bfloat16, weight._buffer
    elif weight_obstacle(weight) is None:
        dtype, memory = weight.dtype, weight
    else:
        return None
    if bias is not None and (
        type(bias) not in PLAIN_TENSORS or bias.dtype is not dtype or bias.dim() > 1
    ):
        return None
    if has_autocast() and torch.is_autocast_enabled(memory.device.type):
        dtype = torch.get_autocast_dtype(memory.device.type)
    return (weight, bias) if dtype in DTYPES else None


def _is_constant(module: nn.Module, weight: Tensor) -> bool:
    # Pruning and weight norm compute a plain tensor just before each call.
    return CONSTANT_WEIGHTS in module.__dict__ and type(weight) is not Tensor


def _linear_forward(own_class: type[nn.Module]) -> Callable[..., Any]:
    def forward(self: nn.Module, input: Tensor) -> Any:  # noqa: ANN401
        operands = _operands(self) if _takes_input(input) else None
        if operands is None:
            return own_class.forward(self, input)
        weight, bias = operands
        constant = _is_constant(self, weight)
        if bias is not None and self.__dict__[PROOF].adds_bias_apart:
            return linear(input, weight, constant_weights=constant) + bias
        return linear(input, weight, bias, constant_weights=constant)

    return forward


def _gate_weights(module: nn.Module, proof: GatedMlp, x: Tensor) -> list[Tensor] | None:
    """The gate and up weights, if one fused call can now stand in for the module's code."""
    if not _takes_input(x) or _torch.has_global_hooks() or not formula.hold(proof.facts, module):
        return None
    for path in proof.inlined:
        if is_hooked(follow(module, path)):
            return None
    weights = []
    for path in proof.projections:
        layer = follow(module, path)
        kind = type(layer)
        is_patched = issubclass(kind, _Patched) and kind.forward is kind._solgemm_forward
        operands = _operands(layer) if is_patched else None
        if operands is None or operands[1] is not None or is_hooked(layer):
            return None
        weights.append(operands[0])
    form = _form(weights[0])
    is_pair = _form(weights[1]) == form if len(weights) == 2 else form[0][0] % 2 == 0
    return weights if is_pair and x.device == form[1] else None


def _form(weight: Tensor) -> tuple[tuple[int, ...], torch.device, torch.dtype]:
    if type(weight) is PackedWeight and weight._is_matrix:
        return weight._matrix_shape, weight._buffer.device, torch.bfloat16
    return weight.shape, weight.device, weight.dtype


def _gated(activation: str, x: Tensor, weights: list[Tensor], constant: bool) -> Tensor:
    if activation == "silu":
        return swiglu(x, *weights, constant_weights=constant)
    approximate = "tanh" if activation == "gelu_tanh" else "none"
    return geglu(x, *weights, approximate=approximate, constant_weights=constant)


def _mlp_forward(own_class: type[nn.Module]) -> Callable[..., Any]:
    def forward(self: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:  # noqa: ANN401
        proof = self.__dict__.get(PROOF)
        if proof is not None and len(args) == 1 and not kwargs:
            weights = _gate_weights(self, proof, args[0])
            if weights is not None:
                gated = _gated(proof.activation, args[0], weights, _is_constant(self, weights[0]))
                return mlp.finish(proof, lambda path, x: follow(self, path)(x), args[0], gated)
        return own_class.forward(self, *args, **kwargs)

    return forward


def _stacks(module: nn.Module, proof: ExpertsLayer, x: Tensor) -> list[Tensor] | None:
    """The experts' weights, if the library can now stand in for the module's code."""
    if not (_takes_input(x) and x.dim() == 2 and experts.has_usual_implementation(module)):
        return None
    if _torch.has_global_hooks() or not formula.hold(proof.facts, module):
        return None
    for path in proof.inlined:
        if is_hooked(follow(module, path)):
            return None
    stacks: list[Any] = [own_parameters(module).get(name) for name in proof.stacks]
    dtypes = set()
    for stack in stacks:
        if type(stack) is PackedWeight and stack._is_matrix:
            dtypes.add(torch.bfloat16)
        elif stack is not None and weight_obstacle(stack, dims=3) is None:
            dtypes.add(stack.dtype)
        else:
            return None
    if has_autocast() and torch.is_autocast_enabled(x.device.type):
        dtypes = {torch.get_autocast_dtype(x.device.type)}
    else:
        dtypes.add(x.dtype)
    is_usual = (
        len(dtypes) == 1 and dtypes.pop() in DTYPES and not sizes_obstacle(_form(stacks[1])[0])
    )
    return stacks if is_usual else None


def _experts_forward(own_class: type[nn.Module]) -> Callable[..., Any]:
    def forward(self: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:  # noqa: ANN401
        proof = self.__dict__.get(PROOF)
        if proof is not None and len(args) == 3 and not kwargs:
            x, ids, weights = args
            if (stacks := _stacks(self, proof, x)) is not None:
                weights = weights if weights.dtype is x.dtype else weights.float()
                return run_experts(x, stacks[0], stacks[1], ids, weights, proof.activation).to(
                    x.dtype
                )
        return own_class.forward(self, *args, **kwargs)

    return forward


class _Patched(nn.Module):
    _solgemm_own_class: ClassVar[type[nn.Module]]
    _solgemm_forward: ClassVar[Callable[..., Any]]  # stays when someone replaces forward

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Pickle cannot find the class by name, and a proof holds only for this process's code.
        state = dict(self.__getstate__())  # type: ignore[no-untyped-call]
        state.pop(PROOF, None)
        return new_module, (self._solgemm_own_class,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        with suppress(UnprovenError):
            vars(self)[PROOF] = prove(self, self._solgemm_own_class)


def own_class_of(kind: type[nn.Module]) -> type[nn.Module]:
    """The class that this one was made from; itself if it is no patched class."""
    return vars(kind).get("_solgemm_own_class", kind)  # type: ignore[no-any-return]


def patched_class(own_class: type[nn.Module]) -> type[nn.Module]:
    if own_class not in _patched_classes:
        _patched_classes[own_class] = _subclass(own_class)
    return _patched_classes[own_class]


def _subclass(own_class: type[nn.Module]) -> type[nn.Module]:
    if issubclass(own_class, nn.Linear):
        forward, mixins = _linear_forward(own_class), [_Patched, Packable]
    elif experts.has_experts(own_class):
        forward, mixins = _experts_forward(own_class), [_Patched, Packable]
    else:
        forward, mixins = _mlp_forward(own_class), [_Patched]
    members = {
        "__module__": __name__,
        "_solgemm_own_class": own_class,
        # Tracers read the signature. TorchScript reads the source, but with this file's globals.
        "forward": wraps(own_class.forward)(forward),
        "_solgemm_forward": forward,
    }
    # The name is kept, because device maps and wrapping policies go by it.
    return type(own_class.__name__, (*mixins, own_class), members)


def new_module(own_class: type[nn.Module], *_: object) -> nn.Module:
    return object.__new__(patched_class(own_class))
