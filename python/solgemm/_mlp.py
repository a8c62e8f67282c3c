"""Recognises a Llama-style MLP by what its forward computes.

Names are not enough: many models have a gate, an up and a down projection, and also scale, clamp,
normalise or drop out between them.
"""

import copy
import operator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import fx, nn

_SEPARATE = ("gate_proj", "up_proj")
_MERGED = ("gate_up_proj",)


@dataclass(frozen=True)
class Mlp:
    """The children that one call of swiglu replaces."""

    projections: tuple[str, ...]
    activation: str | None  # None if forward calls F.silu itself

    @property
    def children(self) -> tuple[str, ...]:
        return (*self.projections, self.activation) if self.activation else self.projections


def projection_names(module: nn.Module) -> tuple[str, ...]:
    """The names of the gate and up projections, or () if the module is no gated MLP."""
    for names in (_SEPARATE, _MERGED):
        if all(module._modules.get(name) is not None for name in (*names, "down_proj")):
            return names
    return ()


def recognise(module: nn.Module) -> Mlp | None:
    """Returns nothing unless forward is exactly down_proj(silu(gate) * up), in training too."""
    names = projection_names(module)
    computed = {_expressions(module, training) for training in (False, True)}
    others = (c for c in module.named_children() if c[0] not in (*names, "down_proj"))
    silu_children = [name for name, child in others if _is_silu(child)]
    for activation in (None, *silu_children):
        if computed == {_expected(names, activation or "silu")}:
            return Mlp(names, activation)
    return None


def _expected(names: tuple[str, ...], activation: str) -> frozenset[str]:
    if names == _MERGED:
        steps = ["gate_up_proj(x)", "halves(gate_up_proj(x))"]
        gate, up = f"{steps[-1]}[0]", f"{steps[-1]}[1]"
    else:
        steps = []
        gate, up = "gate_proj(x)", "up_proj(x)"
    activated = f"{activation}({gate})"
    product = " * ".join(sorted((activated, up)))
    result = f"down_proj({product})"
    return frozenset(("x", *steps, gate, up, activated, product, result, f"return {result}"))


def _is_silu(module: nn.Module) -> bool:
    silu = frozenset(("x", "silu(x)", "return silu(x)"))
    return _expressions(module, module.training) == silu


class _ChildrenAsLeaves(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def _expressions(module: nn.Module, training: bool) -> frozenset[str]:
    """Every value that forward computes, as text; empty if it does anything more."""
    stand_in = copy.copy(module)  # so that whatever forward assigns does not reach the model
    stand_in.training = training
    attributes = dict(vars(stand_in))
    try:
        graph = _ChildrenAsLeaves().trace(stand_in)
    except Exception:  # forward is someone else's code, run on symbolic values
        return frozenset()
    if any(attributes.get(name) is not value for name, value in vars(stand_in).items()):
        return frozenset()  # it keeps something, which a fused forward would not
    texts: dict[fx.Node, str] = {}
    for node in graph.nodes:
        texts[node] = _text(node, [texts[a] if isinstance(a, fx.Node) else a for a in node.args])
        if node.op == "placeholder" and len(texts) > 1:
            return frozenset()
    return frozenset(texts.values())


def _text(node: fx.Node, args: list[object]) -> str:
    match node.op, node.target, [*args, *node.kwargs.values()]:
        case "placeholder", _, _:
            return "x"
        case "output", _, [str(value)]:
            return f"return {value}"
        case "call_module", name, [str(value)] if not node.kwargs:
            return f"{name}({value})"
        case "call_function", F.silu, [str(value), *_]:
            return f"silu({value})"
        case "call_function", operator.mul | torch.mul, [str(left), str(right)]:
            return " * ".join(sorted((left, right)))
        case "call_method", "chunk", [str(value), 2, -1]:
            return f"halves({value})"
        case "call_function", operator.getitem, [str(value), int(index)]:
            return f"{value}[{index}]"
    return "unknown"
