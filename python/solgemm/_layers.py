"""The names that pickled patched models hold. Stored files rely on this module's name."""

from torch import nn

from solgemm.integrations.transformers.layers import new_module, patched_class

_new_module = new_module
_new_module.__module__, _new_module.__qualname__ = __name__, "_new_module"

# Only format 1 has these.
Linear = patched_class(nn.Linear)
_new_fused_mlp = new_module
