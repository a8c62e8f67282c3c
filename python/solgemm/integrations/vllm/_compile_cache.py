"""Keeps vLLM from running a graph that it compiled for other layers. It checks no guards."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from torch import nn
from vllm.config import VllmConfig

import solgemm


def set_apart(config: VllmConfig, modules: Iterable[nn.Module], description: str) -> None:
    """The description must name all that a graph depends on."""
    digest = hashlib.sha256(description.encode()).hexdigest()[:16]
    key = f"solgemm-{solgemm.__version__}-{digest}"
    # Drafts and the parts of a multimodal model are compiled under copies of the configuration.
    found = (config, *(vars(module).get("vllm_config") for module in modules))
    for each in found:
        if not isinstance(each, VllmConfig):
            continue
        each.additional_config = {**each.additional_config, "solgemm": key}
        compilation = each.compilation_config
        # vLLM uses a folder that the user names without any key.
        if compilation.cache_dir and Path(compilation.cache_dir).name != key:
            compilation.cache_dir = str(Path(compilation.cache_dir) / key)
