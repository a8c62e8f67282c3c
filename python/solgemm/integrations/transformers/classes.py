"""Changes the class of a module that other libraries may have wrapped."""

from types import MethodType

from torch import nn

from solgemm.integrations.transformers import accelerate


def replace(module: nn.Module, old: type[nn.Module], new: type[nn.Module]) -> None:
    """Puts `new` where `old` is the module's class, or a base of it."""
    old_forward = type(module).forward
    module.__class__ = _rebased(type(module), old, new)
    for name in ("forward", accelerate.SAVED_FORWARD):
        bound = vars(module).get(name)
        if getattr(bound, "__func__", None) is old_forward and bound.__self__ is module:  # type: ignore[union-attr]
            vars(module)[name] = MethodType(type(module).forward, module)


def _rebased(kind: type, old: type, new: type) -> type:
    if kind is old:
        return new
    if not issubclass(kind, old):
        return kind
    # fully_shard and parametrisations make such subclasses at run time.
    bases = tuple(_rebased(base, old, new) for base in kind.__bases__)
    return type(kind.__name__, bases, dict(vars(kind)))
