"""Lets a layer start to read its weights while the compiled kernel before it, a norm say, runs.

A constant-weight call can start as soon as the kernel before it allows. Inductor's kernels allow
that only if they are built for dependent launch.
"""

from vllm.config import VllmConfig

from solgemm._torch import inductor


def overlap_compiled_kernels(config: VllmConfig) -> None:
    """The user's own setting of the switch stands."""
    options = config.compilation_config.inductor_compile_config
    if inductor.CAN_PLACE_TRIGGERS and options.setdefault(inductor.DEPENDENT_LAUNCH, True):
        inductor.trigger_only_before("solgemm")
