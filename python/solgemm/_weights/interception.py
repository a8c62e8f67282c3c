"""Catches the operators that would reach a packed weight's memory without calling its hooks."""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from solgemm import _torch
from solgemm._weights import operations
from solgemm._weights.view import MemoryView

# The dispatcher does not look inside a list of lists of tensors.
_NESTED_COLLECTIVES = (
    "allgather_",
    "allgather_coalesced_",
    "gather_",
    "reduce_scatter_",
    "scatter_",
)


@cache
def install() -> list[torch.library.Library]:
    """Called at the first packing, so that a process with no packed weight pays nothing."""
    aten, c10d = (torch.library.Library(namespace, "IMPL") for namespace in ("aten", "c10d"))
    # Only a call with a tensor subclass or a dispatch mode has this key.
    aten.impl(_torch.DATA_ASSIGNMENT_CHECK, _check_data_assignment, "PythonTLSSnapshot")
    for name in _NESTED_COLLECTIVES if torch.distributed.is_available() else ():
        operator = getattr(torch.ops.c10d, name).default
        c10d.impl(
            operator, partial(_nested_collective, operator), "BackendSelect", with_keyset=True
        )
    return [aten, c10d]  # the cache keeps them, and so their kernels


def _check_data_assignment(target: Tensor, source: Tensor) -> Any:
    """After `target.data = source`, a plain target uses the source's storage directly."""
    is_plain_target = not isinstance(target, MemoryView)
    if is_plain_target and isinstance(source, MemoryView) and source._memory.is_real:
        source._pinned()
    with _torch.without_function(), _torch.without_dispatch():
        return _torch.DATA_ASSIGNMENT_CHECK(target, source)


def _nested_collective(operator: Any, keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    if operations.weights_in(args):
        return operations.run(operator, args, kwargs)
    return operator.redispatch(keys.remove(torch.DispatchKey.BackendSelect), *args, **kwargs)
