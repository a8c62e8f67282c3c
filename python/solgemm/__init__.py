"""Batch-invariant fp16 and bf16 linear layers and fused SwiGLU for PyTorch."""

from solgemm import _native
from solgemm._ops import linear, swiglu
from solgemm._patch import Patch, patch

__all__ = ["Patch", "linear", "patch", "swiglu"]
__version__: str = _native.operators._version()
