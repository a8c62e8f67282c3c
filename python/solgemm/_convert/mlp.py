"""Recognises a gated MLP by what its code computes.

Names are not enough: many models have a gate, an up and a down projection, and also scale, clamp,
normalise or drop out between them.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from solgemm._convert import formula
from solgemm._convert.formula import INPUT, Fact, Path, Reader, Term, UnprovenError
from solgemm._ops.activations import ACTIVATIONS


class GatedMlp(NamedTuple):
    """The proof that a module computes down(activation(gate(x)) * up(x)) while `facts` hold."""

    projections: tuple[Path, ...]  # gate and up, or one layer that holds both
    down: Path
    activation: str
    scale: Path  # if any, a layer whose sigmoid multiplies the result, as in a shared expert
    facts: tuple[Fact, ...]
    inlined: tuple[Path, ...]


def prove(module: nn.Module, own_class: type[nn.Module], reader: type[Reader] = Reader) -> GatedMlp:
    result, facts, inlined = formula.read(module, own_class, _is_layer, reader)
    result, scale = _without_scale(result)
    match result:
        case Term("layer", (down, Term("product", (left, right)))):
            for activated, up in ((left, right), (right, left)):
                match activated:
                    case Term(activation, (gate,)) if activation in ACTIVATIONS:
                        if projections := _projections(gate, up):
                            return GatedMlp(projections, down, activation, scale, facts, inlined)
    raise UnprovenError("it does not compute exactly down(activation(gate) * up)")


def finish(
    mlp: GatedMlp, call_layer: Callable[[Path, Tensor], Tensor], x: Tensor, gated: Tensor
) -> Tensor:
    """What the module computes after activation(gate) * up."""
    result = call_layer(mlp.down, gated)
    return call_layer(mlp.scale, x).sigmoid() * result if mlp.scale else result


def weights_obstacle(weights: list[Tensor]) -> str | None:
    if len({(weight.shape, weight.dtype, weight.device) for weight in weights}) > 1:
        return "its gate and up weights differ in shape, type or device"
    return None


def _is_layer(module: nn.Module) -> bool:
    # A quantised layer may have no parameter.
    return hasattr(module, "in_features") or any(True for _ in module.parameters())


def _without_scale(result: Term) -> tuple[Term, Path]:
    if result.operation == "product":
        for factor, rest in (result.operands, result.operands[::-1]):
            match factor:
                case Term("sigmoid", (Term("layer", (scale, x)),)) if x is INPUT:
                    return rest, scale
    return result, ()


def _projections(gate: object, up: object) -> tuple[Path, ...]:
    match gate, up:
        case Term("layer", (first, x)), Term("layer", (second, y)):
            # Were they one tensor, an activation in place would change both.
            return (first, second) if x is y is INPUT and gate is not up else ()
        case Term("first half", (Term("layer", (both, x)) as whole,)), Term("second half", (same,)):
            return (both,) if x is INPUT and same is whole else ()
    return ()
