"""Batch-invariant fp16 and bf16 linear layers, gates, experts and packed weights for PyTorch."""

from solgemm import _native  # first, as it says what is missing

# isort: split
from solgemm import _layers  # noqa: F401
from solgemm._ops.experts.function import experts
from solgemm._ops.functions import geglu, linear, supports, swiglu
from solgemm._weights.tensor import pack, unpack
from solgemm.integrations.transformers.patch import Patch, patch

__all__ = ["Patch", "experts", "geglu", "linear", "pack", "patch", "supports", "swiglu", "unpack"]
__version__: str = _native.operators._version()


def __getattr__(name: str) -> type:
    if name != "PackedConfig":  # which imports transformers, and so waits until it is used
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from solgemm.integrations.transformers.loading import PackedConfig

    return PackedConfig
