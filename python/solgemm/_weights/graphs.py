"""Ties objects to the CUDA graphs that read them, and runs their upkeep before a replay.

A graph holds addresses, and PyTorch tells nobody when one is captured or replayed. So the first
capture of a packed weight wraps those methods of torch.cuda.CUDAGraph.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Protocol
from weakref import WeakSet

import torch
from torch.cuda import CUDAGraph, is_current_stream_capturing

_KEPT = "_solgemm_kept"  # a graph's attribute
_RELAXED_CAPTURE_MODE = 2


class Refreshable(Protocol):
    def refresh(self) -> None: ...


_in_this_capture: set[object] = set()
watched: WeakSet[Refreshable] = WeakSet()  # refreshed before each replay of a graph that keeps them


def is_capturing(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and is_current_stream_capturing()


def keep_with_this_capture(item: object) -> None:
    _wrap_graph_methods()
    _in_this_capture.add(item)


def keep_with(graph: CUDAGraph, items: Iterable[object]) -> None:
    _wrap_graph_methods()
    vars(graph).setdefault(_KEPT, set()).update(items)


@cache
def _wrap_graph_methods() -> None:
    own_capture_end, own_replay, own_reset = (
        CUDAGraph.capture_end,
        CUDAGraph.replay,
        CUDAGraph.reset,
    )

    @wraps(own_capture_end)
    def capture_end(graph: CUDAGraph) -> None:
        keep_with(graph, _in_this_capture)
        _in_this_capture.clear()
        own_capture_end(graph)

    @wraps(own_replay)
    def replay(graph: CUDAGraph) -> None:
        if watched:
            kept = vars(graph).get(_KEPT, ())
            for item in [item for item in watched if item in kept]:
                item.refresh()
        own_replay(graph)

    @wraps(own_reset)
    def reset(graph: CUDAGraph) -> None:
        own_reset(graph)
        vars(graph).pop(_KEPT, None)

    for method in (capture_end, replay, reset):
        setattr(CUDAGraph, method.__name__, method)


@contextmanager
def finished_now(device: torch.device) -> Iterator[None]:
    """The work inside has run when this ends, even if the current stream is being captured."""
    if device.type != "cuda":
        yield
    elif is_current_stream_capturing():
        with _beside_the_capture(device), finished_now(device):
            yield
    else:
        yield
        torch.cuda.current_stream(device).synchronize()


@contextmanager
def _beside_the_capture(device: torch.device) -> Iterator[None]:
    # In CUDA's default mode, a capture forbids waiting for any stream. PyTorch has no such switch.
    exchange_mode = ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode
    mode = ctypes.c_int(_RELAXED_CAPTURE_MODE)
    exchange_mode(ctypes.byref(mode))
    try:
        with torch.cuda.stream(torch.cuda.Stream(device, priority=-1)):
            yield
    finally:
        exchange_mode(ctypes.byref(mode))
