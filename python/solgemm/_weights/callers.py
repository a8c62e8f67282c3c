"""Tells why code asks for a packed weight's address, storage or parts.

Whoever has an address may write there at any time, so by default the weight becomes dense for good.
The callers listed here are known not to write, and leave it packed. That is what lets a model be
compiled or saved without being unpacked. An unknown caller costs memory, and never a write.
"""

import inspect
from dataclasses import dataclass
from enum import Enum, auto

from solgemm import _torch

_SAVERS = ("accelerate", "huggingface_hub", "peft", "safetensors", "transformers", "vllm")
_FINDING_TIES = (
    *("id_tensor_storage", "storage_ptr", "storage_size", "_end_ptr", "_is_complete"),
    *("_filter_shared_not_shared", "_find_disjoint", "_find_identical", "get_torch_storage_size"),
    *("_get_unique_id", "_filter_subtensors", "get_end_ptr", "set_module_tensor_to_device"),
    "record_checkpoint_layout",
)
# These swap a tensor that has parts, which fails while anything else holds it.
_MOVERS = ("torch.nn.modules.module", "torch.nn.utils.parametrize")
_WRITING_A_FILE = ("_to_ndarray", "_tobytes")


class Purpose(Enum):
    TRACING = auto()
    HASHING = auto()
    STORING_ITS_PARTS = auto()
    MOVING = auto()
    SWAPPING = auto()
    FINDING_TIES = auto()
    READING = auto()
    UNKNOWN = auto()


@dataclass
class StorageIdentity:
    """All that a search for tied weights asks of a storage."""

    address: int
    size: int

    def data_ptr(self) -> int:
        return self.address

    def nbytes(self) -> int:
        return self.size


def purpose() -> Purpose:
    """That of the nearest caller outside this package and PyTorch's helpers."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in _torch.HELPERS and not module.startswith(__package__):
            return _purpose_of(module, frame.f_code.co_name)
        frame = frame.f_back
    return Purpose.UNKNOWN


def _purpose_of(module: str, function: str) -> Purpose:
    if module == _torch.PARAMETER_UNWRAPPER:
        return Purpose.STORING_ITS_PARTS
    if (module, function) == _torch.CACHE_KEY_PICKLER:
        return Purpose.HASHING
    if module.startswith(_torch.TRACERS):
        return Purpose.TRACING
    if (module, function) in (("torch.utils", "swap_attr"), (_torch.__name__, "swap")):
        return Purpose.SWAPPING
    if module in _MOVERS:
        return Purpose.MOVING
    if module.partition(".")[0] in _SAVERS and function in _FINDING_TIES:
        return Purpose.FINDING_TIES
    if module == "safetensors.torch" and function in _WRITING_A_FILE:
        return Purpose.READING
    return Purpose.UNKNOWN
