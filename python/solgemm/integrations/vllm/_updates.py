"""Follows a worker's weight updates, to know when one has left the model half written.

The weights that a failed update had reached are owed. The model is whole again once they have all
been sent anew, or every parameter has.
"""

# ruff: noqa: ANN401  (these wrap vLLM's untyped methods)

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

from torch import Tensor, nn
from vllm.model_executor.model_loader.reload import layerwise
from vllm.v1.worker.worker_base import WorkerBase

REFUSAL = "solgemm_refusal"  # the worker's method that says why it must not serve, if it must not
_TRANSFER = "the weight transfer"  # owed like a name, since some transfers name no weights

Weights = Iterable[tuple[str, Tensor]]


@dataclass
class _Changes:
    """Grows whenever a worker's answer may have changed, so that an engine seldom has to ask."""

    count: int = 0


changes = _Changes()


class Updates:
    def __init__(self, worker: WorkerBase, models: list[nn.Module]) -> None:
        self._models = models
        self._depth = 0
        self._is_transferring = False
        self._reached: set[str] = set()  # by the update under way, as its sender names them
        self._loaded: set[str] = set()  # the parameters that it has finished
        self._owed: set[str] = set()
        self._stale: set[str] = set()  # the parameters not written since the failure
        self._cause = ""
        for model in filter(lambda model: hasattr(model, "load_weights"), models):
            _wrap(model, "load_weights", partial(self._load_weights, model is models[0]))
        _wrap(worker.model_runner, "reload_weights", self._reload_weights)
        _wrap(worker, "update_weights", self._transfer)
        _wrap(worker, "finish_weight_update", self._finish_transfer)

    def refusal(self) -> str | None:
        if self._owed:
            return (
                f"solgemm: a weight update failed part-way ({self._cause}), so the model mixes old "
                "and new weights. Send that update again, or reload a whole checkpoint"
            )
        if self._is_transferring or any(map(_is_being_reloaded, self._layers())):
            return "solgemm: a weight update has begun and not finished, so the model is not whole"
        return None

    def _load_weights(
        self, is_target: bool, own: Callable[..., Any], weights: Weights, *args: Any, **kwargs: Any
    ) -> Any:
        with self._update():
            loaded = own(self._noting(weights), *args, **kwargs)
            self._loaded.update((loaded or ()) if is_target else ())
        return loaded

    def _reload_weights(
        self,
        own: Callable[..., Any],
        weights_iterator: Weights | None = None,
        weights_path: str | None = None,
        is_checkpoint_format: bool = True,
    ) -> None:
        self._is_transferring = False  # it replaces one that was abandoned
        with self._update(restores_layers=True):
            weights = None if weights_iterator is None else self._noting(weights_iterator)
            own(weights, weights_path, is_checkpoint_format)
            if not is_checkpoint_format:
                self._loaded |= self._reached
            elif weights is None:
                self._loaded |= self._stale

    def _transfer(self, own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        worker = own.__self__  # type: ignore[attr-defined]
        if not worker._weight_update_active:
            return own(*args, **kwargs)  # which refuses a call out of turn
        self._is_transferring = True
        with self._update(restores_layers=True):
            self._reached.add(_TRANSFER)
            return own(*args, **kwargs)

    def _finish_transfer(self, own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._is_transferring = False
        with self._update(restores_layers=True):
            return own(*args, **kwargs)

    def _noting(self, weights: Weights) -> Iterator[tuple[str, Tensor]]:
        for item in weights:
            self._reached.add(item[0])
            yield item

    @contextmanager
    def _update(self, restores_layers: bool = False) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        except BaseException as error:
            if self._depth == 1:
                self._fail(error, restores_layers)
            raise
        else:
            if self._depth == 1 and not self._is_transferring:
                self._succeed()
        finally:
            self._depth -= 1
            changes.count += 1

    def _fail(self, error: BaseException, restores_layers: bool) -> None:
        if self._reached:
            self._owed |= self._reached
            self._stale = {name for name, _ in self._models[0].named_parameters()}
            self._cause = f"{type(error).__name__}: {error}"
        self._reached, self._loaded, self._is_transferring = set(), set(), False
        # vLLM leaves them on the meta device, and would take that for the weights' own place.
        for layer in filter(_is_being_reloaded, self._layers()) if restores_layers else ():
            info = layerwise.get_layerwise_info(layer)
            layerwise._place_kernel_tensors(layer, info)
            info.reset()

    def _succeed(self) -> None:
        self._stale -= self._loaded
        self._owed = self._owed - self._reached if self._stale else set()
        self._reached, self._loaded = set(), set()

    def _layers(self) -> Iterator[nn.Module]:
        return (layer for model in self._models for layer in model.modules())


def _is_being_reloaded(layer: nn.Module) -> bool:
    info = layerwise.LAYERWISE_INFO.get(layer)
    return info is not None and info.kernel_tensors is not None


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    own = getattr(owner, name)
    setattr(owner, name, wraps(own)(partial(wrapper, own)))
