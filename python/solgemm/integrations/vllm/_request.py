"""What the user asked for, and which of vLLM's options cannot go with it."""

import os
from typing import TYPE_CHECKING, NamedTuple

from solgemm_vllm import OFF

if TYPE_CHECKING:
    from vllm.config import VllmConfig

VARIABLE = "SOLGEMM_VLLM"
QUANTIZATION = "solgemm"
_FORCE = "force"
_ON = ("1", "true", "on", "yes", _FORCE)


class Request(NamedTuple):
    pack: bool
    offloads: bool
    force: bool  # also take the weights that only the portable kernel serves

    @property
    def constant_weights(self) -> bool:
        return not self.offloads  # an offloader writes a layer's weights before each call


def _variable() -> str:
    return os.environ.get(VARIABLE, "").strip().lower()


def variable_is_on() -> bool:
    value = _variable()
    if value not in _ON + OFF:
        raise ValueError(
            f"solgemm: {VARIABLE} is {os.environ[VARIABLE]!r}; expected 1 or 0, or {_FORCE}. "
            f"For packed weights, pass --quantization {QUANTIZATION}"
        )
    return value in _ON


def of(config: "VllmConfig") -> Request | None:
    """None if this engine is to run without the library."""
    pack = getattr(config.model_config, "quantization", None) == QUANTIZATION
    if not (variable_is_on() or pack):
        return None
    offloading = _offloading(config)
    if pack and (option := offloading or _moves_dense_weights(config)):
        raise ValueError(
            f"solgemm: --quantization {QUANTIZATION} cannot go with {option}, which moves weights "
            f"as dense memory. Drop one of them; {VARIABLE}=1 keeps the weights dense"
        )
    if not isinstance(config.additional_config, dict):
        raise ValueError(
            f"solgemm: additional_config is a {type(config.additional_config).__name__}; expected "
            "a dict, to which the plug-in adds its part of the compile cache's key"
        )
    return Request(pack, offloads=bool(offloading), force=_variable() == _FORCE)


def _offloading(config: "VllmConfig") -> str | None:
    if config.offload_config.uva.cpu_offload_gb > 0:
        return "--cpu-offload-gb"
    if config.offload_config.prefetch.offload_group_size > 0:
        return "--offload-group-size"
    return None


def _moves_dense_weights(config: "VllmConfig") -> str | None:
    return "--enable-elastic-ep" if config.parallel_config.enable_elastic_ep else None
