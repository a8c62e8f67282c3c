"""Recognises transformers' mixture-of-experts modules.

They all hand their call to one of a few implementations, which go by the module's flags. So those
flags say what a module computes, whatever its family.
"""

from typing import NamedTuple

from torch import Tensor, nn

from solgemm._convert import formula
from solgemm._convert.formula import INPUT, Fact, Path, Reader, Term, UnprovenError, follow
from solgemm._ops.activations import ACTIVATIONS

_DISPATCHER = "transformers.integrations.moe"
_SQUARED_RELU = ("transformers.activations", "ReLUSquaredActivation.forward")
_USUAL_FLAGS = {
    "has_bias": (False, "it has biases"),
    "is_transposed": (False, "its weights are transposed"),
    "is_concatenated": (True, "its gate and up rows alternate"),
    "has_post_expert_norm": (False, "it normalises each expert's result"),
}
# Under any other name, a user's own function runs.
_IMPLEMENTATIONS = (None, "auto", "eager", "batched_mm", "grouped_mm", "deepgemm", "sonicmoe")


class ExpertsLayer(NamedTuple):
    """The proof that a module computes `solgemm.experts` of these stacks while `facts` hold."""

    stacks: tuple[str, str]
    activation: str
    facts: tuple[Fact, ...]
    inlined: tuple[Path, ...]


def home_of(function: object) -> tuple[str | None, str]:
    """Its module and name. Not __module__, which a wrapper copies."""
    module = getattr(function, "__globals__", {}).get("__name__")
    return module, getattr(function, "__qualname__", "")


def has_experts(kind: type[nn.Module]) -> bool:
    return home_of(follow(kind, ("forward",)))[0] == _DISPATCHER


def has_usual_implementation(module: nn.Module) -> bool:
    return follow(module, ("config", "_experts_implementation")) in _IMPLEMENTATIONS


def prove(module: nn.Module, own_class: type[nn.Module]) -> ExpertsLayer:
    facts = [Fact(own_class, ("forward",), own_class.forward)]
    for flag, (usual, otherwise) in _USUAL_FLAGS.items():
        if getattr(module, flag, usual) is not usual:
            raise UnprovenError(otherwise)
        facts += [Fact(None, (flag,), usual)] if hasattr(module, flag) else []
    activation, own_facts, inlined = _activation(module)
    has_gate = follow(module, ("has_gate",))
    if (activation in ACTIVATIONS) is not has_gate:
        raise UnprovenError(f"it has {activation} with {'a' if has_gate else 'no'} gate")
    gate = follow(module, ("_apply_gate", "__func__"))
    if has_gate and home_of(gate) != (_DISPATCHER, "_default_apply_gate"):
        raise UnprovenError("its gate has code of its own")
    facts += [Fact(None, ("has_gate",), has_gate), Fact(None, ("_apply_gate", "__func__"), gate)]
    stacks = "gate_up_proj" if has_gate else "up_proj", "down_proj"
    return ExpertsLayer(stacks, activation, (*facts, *own_facts), inlined)


class _Activating(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return self.act_fn(x)  # type: ignore[operator, no-any-return]


def _activation(module: nn.Module) -> tuple[str, tuple[Fact, ...], tuple[Path, ...]]:
    path = "act_fn", "forward", "__func__"
    if home_of(forward := follow(module, path)) == _SQUARED_RELU:
        return "relu2", (Fact(None, path, forward),), (path[:1],)
    unknown = UnprovenError("its activation is not SiLU, GELU or squared ReLU")
    try:
        result, facts, inlined = formula.read(module, _Activating, lambda _: False, Reader)
    except UnprovenError as error:
        raise unknown from error
    if result.operation not in ACTIVATIONS or result != Term(result.operation, (INPUT,)):
        raise unknown
    return result.operation, facts, inlined
