"""PyTorch's fully sharded data parallelism, which gathers a layer's weights before each call."""

from torch import Tensor, nn


def manages(module: nn.Module) -> bool:
    return "_is_fsdp_managed_module" in vars(module)


def unwrapped_class(module: nn.Module) -> type[nn.Module]:
    """The module's class without the subclass that `fully_shard` makes of it."""
    kind = type(module)
    return kind.__mro__[getattr(kind, "_orig_cls_mro_index", 0)]


def gathering_device(module: nn.Module, weight: Tensor) -> str | None:
    """The type of device where this shard becomes a plain tensor for each call, if it does."""
    placements = getattr(weight, "placements", None)
    # Tensor parallelism shards it along one more dimension of the mesh, and for good.
    if not manages(module) or not placements or not all(p.is_replicate() for p in placements[:-1]):
        return None
    return weight.device_mesh.device_type  # type: ignore[attr-defined, no-any-return]
