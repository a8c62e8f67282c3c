"""Batch-invariant fp16 and bf16 linear layers, fused gates and packed weights for PyTorch."""

from solgemm import _native
from solgemm._ops import geglu, linear, supports, swiglu
from solgemm._packed import pack, unpack
from solgemm._patch import Patch, patch

__all__ = ["Patch", "geglu", "linear", "pack", "patch", "supports", "swiglu", "unpack"]
__version__: str = _native.operators._version()
