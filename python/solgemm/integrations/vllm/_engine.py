"""Keeps an engine from serving a model that an update has left half written.

An exception in a step would end the engine, and with it the chance of a good update. So requests
fail instead, each with the reason.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import cloudpickle
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import RequestStatus

from solgemm.integrations.vllm import _updates
from solgemm.integrations.vllm._release import MissingHookError, logger

_Step = tuple[dict[int, EngineCoreOutputs], bool]


def guard(core: EngineCore) -> None:
    guarded = _Guard(core)
    # vLLM decodes a call's arguments by the method's signature.
    core.collective_rpc = wraps(core.collective_rpc)(partial(guarded.collective_rpc))
    for name in ("step", "step_with_batch_queue"):
        setattr(core, name, partial(guarded.step, getattr(core, name)))


class _Guard:
    def __init__(self, core: EngineCore) -> None:
        self._core, self._own_rpc = core, core.collective_rpc
        self._has_unread_replies = False
        try:
            self._ask_workers()
        except Exception as error:
            raise MissingHookError("a worker loaded its model without solgemm") from error

    def collective_rpc(self, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        _updates.changes.count += 1  # this is how an update reaches workers in other processes
        if self._has_unread_replies:
            _drop_unread_replies(self._core.model_executor)
        self._has_unread_replies = True
        replies = self._own_rpc(*args, **kwargs)
        self._has_unread_replies = False
        return replies

    def step(self, own_step: Callable[[], _Step]) -> _Step:
        if self._asked_at != _updates.changes.count:
            self._ask_workers()
        if self._refusal and self._core.scheduler.get_num_unfinished_requests():  # none if paused
            return _fail_requests(self._core, self._refusal), False
        return own_step()

    def _ask_workers(self) -> None:
        self._refusal: str | None = next(filter(None, self.collective_rpc(_updates.REFUSAL)), None)
        self._asked_at: int = _updates.changes.count


def _drop_unread_replies(executor: Any) -> None:  # noqa: ANN401
    """After one worker's error, vLLM 0.26 would take the others' replies for the next call's."""
    if not hasattr(executor, "response_mqs") or hasattr(executor, "_next_rpc_id"):
        return
    executor.rpc_broadcast_mq.enqueue((cloudpickle.dumps(lambda _: __name__), (), {}, None))
    for replies in executor.response_mqs:
        while not (isinstance(reply := replies.dequeue()[1], str) and reply == __name__):
            pass


def _fail_requests(core: EngineCore, reason: str) -> dict[int, EngineCoreOutputs]:
    logger.error("%s", reason)
    by_client = defaultdict(list)
    for request in core.scheduler.finish_requests(None, RequestStatus.FINISHED_ERROR):
        by_client[request.client_index].append(request.request_id)
    return {
        client: EngineCoreOutputs(
            finished_requests=set(names),
            outputs=[
                EngineCoreOutput(name, [], finish_reason=FinishReason.ERROR, stop_reason=reason)
                for name in names
            ],
        )
        for client, names in by_client.items()
    }
