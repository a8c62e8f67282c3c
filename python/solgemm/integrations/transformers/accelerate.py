"""The hooks that a `device_map` puts on modules. Each replaces a module's forward."""

from torch import nn

# Where a hook keeps the forward that it replaced, as a bound method.
SAVED_FORWARD = "_old_forward"


def has_hook(module: nn.Module) -> bool:
    """Whether the module's forward is a hook's, and so ends in the saved one."""
    forward = module.__dict__.get("forward")
    wrapper = getattr(forward, "func", None)
    return getattr(wrapper, "__module__", None) == "accelerate.hooks"


def hook_only_moves_inputs(module: nn.Module) -> bool:
    """Whether the hook does nothing to a call whose input is on the module's device."""
    hook = module.__dict__["_hf_hook"]
    return type(hook).__name__ == "AlignDevicesHook" and not (hook.offload or hook.no_grad)
