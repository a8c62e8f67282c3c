"""Lets a model be built without the memory of its large weights."""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

import inspect
import traceback
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from solgemm import _torch
from solgemm._weights.arriving import blank_like

_METADATA = {
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.element_size, Tensor.__hash__, Tensor.__len__),
    *(
        getattr(Tensor, name).__get__
        for name in ("shape", "ndim", "dtype", "device", "is_meta", "grad_fn", "requires_grad")
    ),
}
_RECORDER = "vllm.model_executor.model_loader.reload"  # notes each parameter's layout for reloads
_FRAMES_TO_THE_CALLER = 6  # past other modes


class Blanks(TorchFunctionMode):
    """A blank weight is zeros that take no memory. Code that touches one gets real zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: dict[int, Tensor] = {}

    def release(self, weight: nn.Parameter) -> None:
        weight.data = blank_like(weight.data)
        self.weights[id(weight)] = weight

    def restore(self, weight: Tensor) -> None:
        if self.weights.pop(id(weight), None) is not None:
            weight.data = torch.zeros(weight.shape, dtype=weight.dtype, device=weight.device)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in _METADATA:
            touched = [x for x in _torch.tree_leaves((args, kwargs)) if id(x) in self.weights]
            for weight in touched if touched and not _is_only_recorded() else ():
                self.restore(weight)
        return function(*args, **(kwargs or {}))


def _is_only_recorded() -> bool:
    callers = islice(traceback.walk_stack(inspect.currentframe()), _FRAMES_TO_THE_CALLER)
    return any(frame.f_globals.get("__name__", "").startswith(_RECORDER) for frame, _ in callers)
