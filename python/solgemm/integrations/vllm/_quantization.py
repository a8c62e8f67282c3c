"""`--quantization solgemm`. It is only a name: the model is built as an unquantised one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from vllm.config import VllmConfig
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from solgemm.integrations.vllm._release import MissingHookError
from solgemm.integrations.vllm._request import QUANTIZATION


@register_quantization_config(QUANTIZATION)
class PackedConfig(QuantizationConfig):
    def get_name(self) -> str:
        return QUANTIZATION

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.bfloat16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @classmethod
    def override_quantization_method(
        cls, checkpoint: dict[str, Any], requested: str | None, **_: object
    ) -> None:
        """Asked before vLLM's own methods, some of which would replace the user's choice."""
        if requested == QUANTIZATION:
            raise ValueError(
                f"solgemm: --quantization {QUANTIZATION} packs only a bfloat16 checkpoint, and "
                f"this one is quantised ({checkpoint.get('quant_method')}). Drop the flag"
            )

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: object) -> "PackedConfig":
        return cls()

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> NoReturn:
        raise MissingHookError(f"{prefix} is being built outside a model runner's load_model")


@contextmanager
def hidden(config: VllmConfig) -> Iterator[None]:
    """Under any quantization, models take other paths and missing weights go unreported."""
    speculation = config.speculative_config
    owners = (config.model_config, speculation, getattr(speculation, "draft_model_config", None))
    named: list[Any]
    named = [owner for owner in owners if getattr(owner, "quantization", None) == QUANTIZATION]
    quant_config = config.quant_config
    if isinstance(quant_config, PackedConfig):
        config.quant_config = None
    for owner in named:
        owner.quantization = None
    try:
        yield
    finally:
        config.quant_config = quant_config
        for owner in named:
            owner.quantization = QUANTIZATION
