"""Decides which linear layers and heads the library serves, and gives them its method."""

from types import MethodType

import torch
from torch import Tensor, nn
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)

from solgemm._convert.choice import DTYPES, holds_matrices, weight_obstacle
from solgemm._convert.report import dtype_name
from solgemm._torch import own_parameters
from solgemm.integrations.vllm import _experts, _methods, _routers
from solgemm.integrations.vllm._report import Report
from solgemm.integrations.vllm._request import VARIABLE, Request

_PLAIN_FORWARDS = (
    linear.ColumnParallelLinear.forward,
    linear.ReplicatedLinear.forward,
    linear.RowParallelLinear.forward,
)
_PLAIN_APPLY_HEAD = LogitsProcessor._apply_head


def serve(
    modules: dict[str, nn.Module], device: torch.device, request: Request, report: Report
) -> None:
    processors = [module for module in modules.values() if isinstance(module, LogitsProcessor)]
    has_own_head = any(isinstance(module, ParallelLMHead) for module in modules.values())
    head_class = ParallelLMHead if has_own_head else VocabParallelEmbedding
    for name, module in modules.items():
        is_linear = isinstance(module, linear.LinearBase)
        is_head = bool(processors) and isinstance(module, head_class)
        if not (is_linear or isinstance(module, VocabParallelEmbedding)):
            _note_other_kind(name, module, report)
            continue
        obstacle = _obstacle(module, device, request)
        if is_head and not obstacle:
            obstacle = _head_obstacle(_weight(module).dtype, processors)
        if not obstacle:
            _give_method(module, request.constant_weights)  # any embedding may be used as a head
        if _routers.is_router(module):
            _routers.serve_router(module)
        if obstacle and (is_linear or is_head):
            report.left[name] = obstacle
        elif is_linear or is_head:
            (report.linear if is_linear else report.heads).append(name)
    for processor in processors:
        if processor.head_dtype is torch.float32 and _has_plain_head(processor):
            processor._apply_head = MethodType(_methods.float32_head, processor)


def _note_other_kind(name: str, module: nn.Module, report: Report) -> None:
    if _experts.is_served(module):
        report.experts.append(name)
    elif _experts.is_experts(module):
        report.left[name] = _experts.why_left(module)
    elif holds_matrices(module):
        report.left[name] = f"it is a {type(module).__name__}"


def _weight(layer: nn.Module) -> Tensor:
    return layer.get_parameter("weight").detach()


def method_obstacle(layer: nn.Module) -> str | None:
    if (method := type(layer.quant_method)) not in _methods.SERVED_CLASSES:
        return f"it has {method.__name__}"
    forward = getattr(layer.forward, "__func__", None)
    is_known = forward in _PLAIN_FORWARDS or _routers.is_router(layer)
    if isinstance(layer, linear.LinearBase) and not is_known:
        return f"{type(layer).__name__} has a forward of its own"
    return None


def _obstacle(layer: nn.Module, device: torch.device, request: Request) -> str | None:
    if obstacle := method_obstacle(layer):
        return obstacle
    if (parameter := own_parameters(layer).get("weight")) is None:
        return "it has no weight"
    if parameter.device.type != device.type or getattr(parameter, "_vllm_is_uva_offloaded", False):
        return "its weight is offloaded"
    weight = _weight(layer)
    if weight.dtype not in DTYPES:
        return f"its weight is {dtype_name(weight.dtype)}"
    if obstacle := weight_obstacle(weight):
        return obstacle
    if _methods.needs_force(weight, request):
        return f"no tuned kernel serves it well, so it needs {VARIABLE}=force"
    return None


def _head_obstacle(dtype: torch.dtype, processors: list[LogitsProcessor]) -> str | None:
    for processor in processors:
        if processor.head_dtype not in (None, dtype, torch.float32):
            return f"head_dtype is {dtype_name(processor.head_dtype)}"
        if not _has_plain_head(processor):
            return f"{type(processor).__name__} applies it with code of its own"
    return None


def _has_plain_head(processor: LogitsProcessor) -> bool:
    return type(processor)._apply_head is _PLAIN_APPLY_HEAD


def _give_method(layer: nn.Module, constant_weights: bool) -> None:
    method = object.__new__(_methods.SERVED_CLASSES[type(layer.quant_method)])
    vars(method).update(vars(layer.quant_method))
    method.dtype, method.constant_weights = _weight(layer).dtype, constant_weights
    vars(layer)["quant_method"] = method
