"""Packs a model's weights while from_pretrained loads them. It alone imports transformers."""

# ruff: noqa: ANN401  (transformers' hooks are untyped)

from typing import Any

import torch
from torch import Tensor, nn
from transformers import logging
from transformers.core_model_loading import ConversionOps
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from solgemm._convert.packing import USUAL_BYTES_PER_WEIGHT
from solgemm._convert.report import dtype_name
from solgemm._weights.tensor import pack
from solgemm.integrations.transformers import choice
from solgemm.integrations.transformers.patch import patch_loaded

_NAME = "solgemm"
_logger = logging.get_logger("transformers.solgemm")  # only transformers' own loggers are shown


@register_quantization_config(_NAME)
class PackedConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """Give it to `from_pretrained` as `quantization_config`, to pack each weight as it arrives.

    The result is that of `solgemm.patch(model, pack=True)`, whose other arguments these are, but
    the model never has to fit dense. It keeps no trace of this configuration.
    """

    def __init__(
        self, *, force: bool = False, constant_weights: bool = False, fuse: bool = True
    ) -> None:
        self.quant_method: Any = _NAME
        self.force, self.constant_weights, self.fuse = force, constant_weights, fuse


class _Pack(ConversionOps):  # type: ignore[misc]
    def convert(self, tensors: dict[str, Any], *_: Any, **__: Any) -> dict[str, Any]:
        return {name: _packed(t[0] if isinstance(t, list) else t) for name, t in tensors.items()}


def _packed(weight: Tensor) -> Tensor:
    can_pack = type(weight) is Tensor and weight.dtype is torch.bfloat16 and not weight.is_meta
    packed = pack(weight) if can_pack else weight
    return packed if packed.nbytes < weight.nbytes else weight


@register_quantizer(_NAME)
class _Quantizer(HfQuantizer):  # type: ignore[misc]
    quantization_config: PackedConfig
    is_trainable = True

    def is_serializable(self) -> bool:
        return True

    def update_dtype(self, dtype: torch.dtype) -> torch.dtype:
        if dtype is not torch.bfloat16:
            raise ValueError(
                f"solgemm: the model would be {dtype_name(dtype)}, and only bfloat16 packs. "
                "Pass dtype=torch.bfloat16, or drop PackedConfig"
            )
        return dtype

    def update_device_map(self, device_map: Any) -> Any:
        wants_gpu = device_map is None and torch.cuda.is_available()
        return {"": torch.cuda.current_device()} if wants_gpu else device_map

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        self._shapes = {name: weight.shape for name, weight in model.named_parameters()}
        tied = {name for pair in model.all_tied_weights_keys.items() for name in pair}
        self._to_pack = choice.likely_weights(model) - tied

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return param_name in self._to_pack

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return USUAL_BYTES_PER_WEIGHT if param_name in self._to_pack else param.element_size()

    def get_quantize_ops(self) -> ConversionOps:
        return _Pack()

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        # transformers leaves this check to a quantizer.
        for name, weight in model.named_parameters():
            if weight.shape != self._shapes.get(name, weight.shape):
                raise RuntimeError(
                    f"solgemm: the checkpoint's {name} has shape {list(weight.shape)}; expected "
                    f"{list(self._shapes[name])}, as the model's configuration says"
                )
        _forget_quantization(model)
        options = self.quantization_config
        # The CPU has only one kernel, so there is nothing else that the user could have asked for.
        force = options.force or all(weight.is_cpu for weight in model.parameters())
        patch = patch_loaded(model, force, options.constant_weights, options.fuse)
        (_logger.info if patch.packed else _logger.warning)("%s", patch)
        return model


def _forget_quantization(model: nn.Module) -> None:
    """Or save_pretrained would write a checkpoint that needs solgemm."""
    for name in ("hf_quantizer", "quantization_method", "is_quantized"):
        vars(model).pop(name, None)
    for module in model.modules():
        if (config := vars(module).get("config")) is not None:
            vars(config).pop("quantization_config", None)
            vars(config).pop("_is_quantized", None)
