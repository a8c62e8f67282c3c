"""What happens between building a model and loading it, and how its weights pack on arrival."""

# ruff: noqa: ANN401  (these wrap vLLM's untyped methods)

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.utils.mem_utils import format_gib

from solgemm._convert.packing import USUAL_BYTES_PER_WEIGHT, Place, loses_to_cublas
from solgemm._torch import own_parameters
from solgemm._weights.arriving import Arrivals
from solgemm._weights.tensor import PackedWeight
from solgemm.integrations.vllm import _experts, _layers, _methods, _packing
from solgemm.integrations.vllm._blanks import Blanks
from solgemm.integrations.vllm._request import Request


@contextmanager
def watched(request: Request) -> Iterator[None]:
    """A loader with a load_model of its own passes by: it loads dense, and keeps its experts."""
    own_load_model = BaseModelLoader.load_model

    def load_model(loader: Any, *args: Any, **kwargs: Any) -> Any:
        own_load_weights, blanks = loader.load_weights, Blanks()

        def load_weights(model: nn.Module, *args: Any, **kwargs: Any) -> None:
            building.close()
            _experts.serve(model, request)
            with _packed_on_arrival(model, blanks, request):
                own_load_weights(model, *args, **kwargs)

        with ExitStack() as building:
            if request.pack:
                building.enter_context(_without_large_weights(blanks))
            loader.load_weights = load_weights
            building.callback(delattr, loader, "load_weights")
            return own_load_model(loader, *args, **kwargs)

    BaseModelLoader.load_model = load_model
    try:
        yield
    finally:
        BaseModelLoader.load_model = own_load_model


@contextmanager
def _without_large_weights(blanks: Blanks) -> Iterator[None]:
    def release(layer: nn.Module, name: str, weight: nn.Parameter | None) -> None:
        is_linear = isinstance(layer, LinearBase) and name == "weight"
        is_stack = _experts.is_experts(layer) and name in _experts.STACKS
        # One that takes another's place may have values.
        if weight is None or name in own_parameters(layer) or not (is_linear or is_stack):
            return
        if weight.dtype is torch.bfloat16 and not weight.is_meta and weight.numel() > 1:
            blanks.release(weight)

    with blanks, register_module_parameter_registration_hook(release):
        yield


@contextmanager
def _packed_on_arrival(model: nn.Module, blanks: Blanks, request: Request) -> Iterator[None]:
    places = [
        place for place in _likely_places(model, request) if id(place.get()) in blanks.weights
    ]
    weights = [place.weight for place in places]
    largest_layer = max((_bytes_of(place.layer) for place in places), default=0)
    saved = sum(weight.numel() * (2 - USUAL_BYTES_PER_WEIGHT) for weight in weights)
    arrivals = Arrivals(largest_layer)
    with _saying_what_is_needed(_bytes_of(model) - saved, 2 * largest_layer, request):
        for place in places:
            del blanks.weights[id(place.weight)]
            _packing.install(place, PackedWeight._over(arrivals.expect(place.weight.data)))
        for weight in list(blanks.weights.values()):
            blanks.restore(weight)
        yield
        arrivals.finish()


def _bytes_of(module: nn.Module) -> int:
    return sum(weight.numel() * weight.itemsize for weight in module.parameters())


def _likely_places(model: nn.Module, request: Request) -> Iterator[Place]:
    """The worker's packer has the last word. This leaves out what others would go on to read."""
    modules = list(model.modules())
    read = set(_packing.readers(modules))
    for module in modules:
        if hasattr(module, "process_weights_after_loading"):  # as latent attention has
            read.update(module.children())
    seen: set[int] = set()
    for layer in modules:
        is_linear = isinstance(layer, LinearBase) and not _layers.method_obstacle(layer)
        if not (_experts.is_served(layer) or (is_linear and layer not in read)):
            continue
        for place in [Place(layer)] if is_linear else _experts.places(layer):
            weight = place.get()
            if weight is not None and id(weight) not in seen and _is_worth_it(weight, request):
                seen.add(id(weight))
                yield place


def _is_worth_it(weight: Tensor, request: Request) -> bool:
    return request.force or not (_methods.has_tuned_kernels(weight) and loses_to_cublas(weight))


@contextmanager
def _saying_what_is_needed(packed: float, loading: int, request: Request) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        if not request.pack:
            raise
        raise torch.OutOfMemoryError(
            f"solgemm: the model does not fit. Packed, this worker's weights take about "
            f"{format_gib(int(packed))} GiB, and loading them needs up to {format_gib(loading)} "
            "GiB more. Use a larger GPU, or more of them with --tensor-parallel-size"
        ) from error
