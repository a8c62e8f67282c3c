"""The steps by which a worker's model, once loaded, moves onto the library."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from vllm.v1.worker.worker_base import WorkerBase

from solgemm._convert import selfcheck
from solgemm._convert.packing import TOO_SMALL
from solgemm.integrations.vllm import (
    _compile_cache,
    _experts,
    _gates,
    _layers,
    _loading,
    _memory,
    _methods,
    _overlap,
    _quantization,
    _routers,
    _sleep,
    _updates,
)
from solgemm.integrations.vllm._packing import WorkerPacker
from solgemm.integrations.vllm._release import logger, required
from solgemm.integrations.vllm._report import Report
from solgemm.integrations.vllm._request import Request

_POOL = "weights_allocation_context"


def take_over_after_loading(worker: WorkerBase, request: Request) -> None:
    """The runner's load_model ends with LoRA, drafts and ties in place."""
    runner = worker.model_runner
    load_model, get_model, get_draft = runner.load_model, runner.get_model, runner.get_draft_model
    is_taken_over = False

    def take_over() -> None:
        nonlocal is_taken_over
        models = [model for model in (get_model(), get_draft()) if isinstance(model, nn.Module)]
        _take_over(worker, models, request)
        is_taken_over = True

    @contextmanager
    def ending_in_take_over(pool: AbstractContextManager[Any]) -> Iterator[None]:
        with pool:
            yield
            take_over()

    def load_and_take_over(*args: object, **kwargs: Any) -> None:  # noqa: ANN401
        del runner.load_model
        if request.constant_weights:  # now, since a model copies the options as it is built
            _overlap.overlap_compiled_kernels(worker.vllm_config)
        # Packed weights belong in sleep mode's pool. vLLM 0.26 is in it throughout this call, and
        # on a GPU 0.36 enters and leaves it inside.
        if pool := kwargs.get(_POOL):
            kwargs[_POOL] = ending_in_take_over(pool)
        with _quantization.hidden(worker.vllm_config), _loading.watched(request):
            load_model(*args, **kwargs)
        if not is_taken_over:
            take_over()

    runner.load_model = load_and_take_over
    _memory.count_after_loading(worker)


def _take_over(worker: WorkerBase, models: list[nn.Module], request: Request) -> None:
    modules = dict(models[0].named_modules())
    for draft in models[1:]:
        modules |= draft.named_modules(set(modules.values()), prefix="draft")
    report = Report()
    _layers.serve(modules, torch.device(worker.device), request, report)
    if not (report.linear or report.experts or report.heads):
        raise ValueError(f"solgemm: it can serve no layer of this model. {report.left_in_words()}")
    _routers.serve_choices(modules.values(), torch.device(worker.device))
    _overlap.note_experts(modules.values())
    fused_together = _gates.fuse(modules, report)
    report.checks = selfcheck.prove(_checked_layers(modules, report, request.pack))
    packer = WorkerPacker(modules, report, request.force) if request.pack else None
    if packer:
        packer.pack_served_layers(fused_together)
        if not report.packed and TOO_SMALL not in report.dense.values():
            raise ValueError(f"solgemm: it can pack no layer of this model. {report}")
        _sleep.guard(worker, list(packer.installed))
    with required():
        updates = _updates.Updates(worker, models)

    def refusal() -> str | None:
        if packer:
            packer.follow_replacements()
        return updates.refusal()

    setattr(worker, _updates.REFUSAL, refusal)
    _compile_cache.set_apart(worker.vllm_config, modules.values(), repr((request, report)))
    logger.info("%s", report)


def _checked_layers(
    modules: dict[str, Any], report: Report, packs: bool
) -> Iterator[selfcheck.Layer]:
    for name in (*report.linear, *report.heads):
        yield selfcheck.Layer.of(modules[name].weight, None, packs)
    for name in report.fused:
        yield _gates.checked_layer(modules[name], packs)
    for layer in (modules[name] for name in report.experts):
        yield selfcheck.Layer.of(layer.w2_weight, layer.quant_method.activation, packs)


@register_module_parameter_registration_hook
def _note_replacement(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
    if _methods.is_served(module) or _experts.is_served(module):
        _updates.changes.count += 1
