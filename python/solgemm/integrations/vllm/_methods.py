"""What a served layer does when vLLM calls it."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod

from solgemm._native import operators
from solgemm._ops.functions import supports
from solgemm._ops.kernels import takes_portable
from solgemm._ops.launch import product_operator, result_shape
from solgemm._ops.registration import define
from solgemm._torch import own_parameters
from solgemm._weights.tensor import as_operands
from solgemm.integrations.vllm._request import Request

_LAYER = "_solgemm_layer"  # an attribute of a handle's storage


def has_tuned_kernels(weight: Tensor) -> bool:
    """The CPU has only one kernel, so there is nothing else that the user could have asked for."""
    return not weight.is_cpu


def needs_force(weight: Tensor, request: Request) -> bool:
    is_taken = request.force or supports(weight) or takes_portable(weight, request.pack)
    return has_tuned_kernels(weight) and not is_taken


class Served:
    """Mixed into a copy of a layer's own method, which still passes for unquantised."""

    dtype: torch.dtype
    constant_weights: bool
    # vLLM's compiled code checks no guards, and a packed weight may become dense. So that code gets
    # a handle of the layer in place of its weight, which is looked up at each call.
    handle: Tensor | None = None
    shape: Sequence[int] = ()

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if x.dtype is not self.dtype:  # under autocast
            return super().apply(layer, x, bias)  # type: ignore[misc, no-any-return]
        return product(x, [layer], bias)


class ServedLinearMethod(Served, UnquantizedLinearMethod):
    pass


class ServedEmbeddingMethod(Served, UnquantizedEmbeddingMethod):
    pass


SERVED_CLASSES = {
    UnquantizedLinearMethod: ServedLinearMethod,
    UnquantizedEmbeddingMethod: ServedEmbeddingMethod,
}


def method_of(layer: nn.Module) -> Served:
    return layer.quant_method  # type: ignore[return-value]


def is_served(layer: nn.Module) -> bool:
    return isinstance(getattr(layer, "quant_method", None), Served)


def give_handle(layer: nn.Module) -> None:
    method, weight = method_of(layer), layer.get_parameter("weight")
    method.handle = torch.empty(16, dtype=torch.uint8, device=weight.device)
    method.shape = tuple(weight.shape)
    setattr(method.handle.untyped_storage(), _LAYER, weakref.ref(layer))


def product(
    x: Tensor,
    layers: Sequence[nn.Module],
    bias: Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """By one served layer, or by a gate and an up layer."""
    method = method_of(layers[0])
    options: dict[str, Any] = {"activation": activation, "out_dtype": out_dtype}
    options["constant_weights"] = method.constant_weights
    # An eager call skips the dispatcher, whose Python would cost more than the kernel's launch.
    if not is_compiling():
        return _eager_product(x, layers, bias, options)
    if method.handle is not None:
        handles = [method_of(layer).handle for layer in layers]
        result: Tensor = operators._layer_product(x, handles, bias, method.shape, **options)
    else:
        up_weight = layers[1].weight if len(layers) > 1 else None
        result = operators._product.default(x, layers[0].weight, up_weight, bias, **options)[0]
    return result


def _eager_product(
    x: Tensor, layers: Sequence[nn.Module], bias: Tensor | None, options: dict[str, Any]
) -> Tensor:
    own_up_weight = own_parameters(layers[1])["weight"] if len(layers) > 1 else None
    own_weight = own_parameters(layers[0])["weight"]
    weight, up_weight, shape = as_operands(own_weight, own_up_weight)
    if not shape and (weight is not own_weight or up_weight is not own_up_weight):
        options = options | {"constant_weights": False}  # a temporary has only just been written
    return product_operator(x, weight, up_weight, bias, packed_shape=shape, **options)[0]


def _layer_product(
    x: Tensor,
    handles: list[Tensor],
    bias: Tensor | None,
    shape: Sequence[int],
    **options: Any,  # noqa: ANN401
) -> Tensor:
    layers = [getattr(handle.untyped_storage(), _LAYER)() for handle in handles]
    return _eager_product(x, layers, bias, options)


def _fake_layer_product(
    x: Tensor,
    handles: list[Tensor],
    bias: Tensor | None,
    shape: Sequence[int],
    **options: Any,  # noqa: ANN401
) -> Tensor:
    halved = bool(options.get("activation")) and len(handles) == 1
    return x.new_empty(result_shape(x.shape, shape, halved), dtype=options.get("out_dtype"))


define(
    "_layer_product(Tensor x, Tensor[] handles, Tensor? bias, int[] shape, *, "
    "str? activation=None, ScalarType? out_dtype=None, bool constant_weights=False) -> Tensor",
    _layer_product,
    _fake_layer_product,
)


def float32_head(
    processor: nn.Module, head: nn.Module, x: Tensor, embedding_bias: Tensor | None = None
) -> Tensor:
    """In place of a logits processor's _apply_head, which would read the weight itself."""
    if not is_served(head) or x.dtype is not method_of(head).dtype:
        return type(processor)._apply_head(processor, head, x, embedding_bias)  # type: ignore[attr-defined, no-any-return]
    logits = product(x, [head], out_dtype=torch.float32)
    return logits if embedding_bias is None else logits.add_(embedding_bias)
