"""Fuses the gate of each MLP that provably computes down(activation(gate) * up)."""

from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

from torch import Tensor, nn
from vllm.lora.layers import BaseLayerWithLoRA
from vllm.model_executor.layers.activation import GeluAndMul, SiluAndMul
from vllm.model_executor.layers.linear import LinearBase, RowParallelLinear

from solgemm._convert import mlp, selfcheck
from solgemm._convert.formula import Fact, Path, Reader, UnprovenError, follow
from solgemm._torch import has_hooks
from solgemm.integrations.vllm import _methods
from solgemm.integrations.vllm._report import Report

# Later releases call an activation through this. It only differs for a layer with quantised input.
_ACTIVATE_FOR_LAYER = ("vllm.model_executor.layers.fusion.fused_act_quant", "maybe_fused_act_quant")


class _Gate(NamedTuple):
    proof: mlp.GatedMlp
    own_forward: Callable[..., Any]


class _VllmReader(Reader):
    """Adds the meanings of vLLM's layers and activations."""

    def call(self, callee: Fact, /, *args: Any, **kwargs: object) -> object:  # noqa: ANN401
        value: Any = callee.value
        if (
            getattr(value, "__module__", ""),
            getattr(value, "__name__", ""),
        ) == _ACTIVATE_FOR_LAYER:
            activation, x, layer = args
            if getattr(layer.value, "_input_quant_key", None) is not None:
                raise UnprovenError("its activation also quantises")
            return self.call(activation, x)
        if callee.root is not None or kwargs:
            return super().call(callee, *args, **kwargs)
        if isinstance(value, LinearBase | BaseLayerWithLoRA):
            result = self._term("layer", callee.path, *args)
            layer = getattr(value, "base_layer", value)
            if layer.return_bias and layer.skip_bias_add and layer.bias is not None:
                raise UnprovenError("it adds a bias itself")
            return (result, None) if layer.return_bias else result
        if type(value) in (SiluAndMul, GeluAndMul):
            self.inlined.append(callee.path)
            (both,) = args
            gate, up = self.chunk(both, 2, -1)
            if type(value) is SiluAndMul:
                return self.product(self._silu(gate), up)
            return self.product(self._gelu(gate, approximate=value.approximate), up)
        return super().call(callee, *args)


def fuse(modules: dict[str, nn.Module], report: Report) -> list[list[nn.Module]]:
    """Returns the layers that each fused call reads."""
    fused_together = []
    for name, module in modules.items():
        if sum(isinstance(m, LinearBase | BaseLayerWithLoRA) for m in module.children()) < 2:
            continue
        try:
            gate = _prove(module)
        except UnprovenError as reason:
            if _looks_gated(module):
                report.unfused[name] = str(reason)
            continue
        layers = [follow(module, path) for path in gate.proof.projections]
        if obstacle := _obstacle(module, gate, layers):
            report.unfused[name] = obstacle
            continue
        vars(module).update(_solgemm_gate=gate, forward=MethodType(_fused_forward, module))
        report.fused.append(name)
        fused_together.append(layers)
    return fused_together


def checked_layer(module: nn.Module, packs: bool) -> selfcheck.Layer:
    """Of an MLP that has been fused."""
    proof: mlp.GatedMlp = vars(module)["_solgemm_gate"].proof
    weights = [follow(module, (*path, "weight")) for path in proof.projections]
    return selfcheck.Layer.gated(weights, proof.activation, packs)


def _prove(module: nn.Module) -> _Gate:
    # Not the class's: the Transformers back end gives each MLP a forward of its own.
    forward = module.forward
    if not isinstance(forward, MethodType) or forward.__self__ is not module:
        raise UnprovenError("its forward has been replaced")
    owner = type("Owner", (nn.Module,), {"forward": forward.__func__})
    return _Gate(mlp.prove(module, owner, _VllmReader), forward.__func__)


def _looks_gated(module: nn.Module) -> bool:
    return any(
        name in ("gate_up_proj", "gate_proj") or "AndMul" in type(child).__name__
        for name, child in module.named_children()
    )


def _obstacle(module: nn.Module, gate: _Gate, layers: list[Any]) -> str | None:
    for layer in layers:
        if isinstance(layer, BaseLayerWithLoRA):
            return "LoRA adds to its gate"
        if not _methods.is_served(layer):
            return "its gate is not served"
        if layer.bias is not None:
            return "its gate has a bias"
        if isinstance(layer, RowParallelLinear) or (
            getattr(layer, "gather_output", False) and layer.tp_size > 1
        ):
            return "its gate's result passes between workers"
    if obstacle := mlp.weights_obstacle([layer.weight for layer in layers]):
        return obstacle
    if _is_watched(module, gate):
        return "its gate or activation is hooked"
    return None


def _is_watched(module: nn.Module, gate: _Gate) -> bool:
    skipped = [follow(module, path) for path in (*gate.proof.projections, *gate.proof.inlined)]
    return any(has_hooks(each) or "forward" in each.__dict__ for each in skipped)


def _fused_forward(module: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:  # noqa: ANN401
    gate: _Gate = module._solgemm_gate  # type: ignore[assignment]
    layers = [follow(module, path) for path in gate.proof.projections]
    is_plain_call = len(args) == 1 and not kwargs and not _is_watched(module, gate)
    if not is_plain_call or args[0].dtype is not _methods.method_of(layers[0]).dtype:
        return gate.own_forward(module, *args, **kwargs)
    gated = _methods.product(args[0], layers, activation=gate.proof.activation)

    def call_layer(path: Path, x: Tensor) -> Tensor:
        result = follow(module, path)(x)
        return result[0] if isinstance(result, tuple) else result  # type: ignore[no-any-return]

    return mlp.finish(gate.proof, call_layer, args[0], gated)
