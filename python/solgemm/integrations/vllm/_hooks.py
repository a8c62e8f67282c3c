"""Enters vLLM. An engine that has not asked for the library passes straight through."""

from functools import wraps
from typing import Any

import vllm

from solgemm.integrations.vllm import _request
from solgemm.integrations.vllm._release import required, warn_if_untested


def install() -> None:
    is_on = _request.variable_is_on()
    with required():
        _watch_workers()
        _watch_engines()
        from solgemm.integrations.vllm import _quantization  # noqa: F401  (registers the name)

        if is_on:
            # Ray hands its workers only the variables that vLLM knows.
            vllm.envs.environment_variables[_request.VARIABLE] = _request.variable_is_on


def _watch_workers() -> None:
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    own_init_device = WorkerWrapperBase.init_device

    @wraps(own_init_device)
    def init_device(wrapper: Any, *args: object, **kwargs: object) -> object:  # noqa: ANN401
        with required():
            request = _request.of(wrapper.vllm_config)
        result = own_init_device(wrapper, *args, **kwargs)
        if request:
            warn_if_untested()
            with required():
                from solgemm.integrations.vllm import _worker

                _worker.take_over_after_loading(wrapper.worker, request)
        return result

    WorkerWrapperBase.init_device = init_device


def _watch_engines() -> None:
    from vllm.v1.engine.core import EngineCore

    own_initialize = (
        EngineCore._initialize_kv_caches
    )  # the first step after the workers have loaded

    @wraps(own_initialize)
    def initialize(core: Any, *args: object, **kwargs: object) -> object:  # noqa: ANN401
        if _request.of(core.vllm_config):
            with required():
                from solgemm.integrations.vllm import _engine

                _engine.guard(core)
        return own_initialize(core, *args, **kwargs)

    EngineCore._initialize_kv_caches = initialize
