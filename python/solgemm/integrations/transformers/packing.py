"""Which of a patched model's weights are packed, and how their layers load."""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

import gc
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from solgemm import _torch
from solgemm._convert import holders
from solgemm._convert.packing import Packer, Place, keep_for_older_graphs
from solgemm._convert.report import Outcome
from solgemm._weights.memory import Memory
from solgemm._weights.tensor import PackedWeight
from solgemm.integrations.transformers import fsdp


class ModelPacker(Packer):
    def __init__(self, model: nn.Module, outcome: Outcome, force: bool) -> None:
        super().__init__(dict(model.named_modules()), outcome, force)
        # RL trainers keep a model in eval mode, so that alone does not rule out training.
        trainers: list[Any] = holders.alive((Optimizer, DistributedDataParallel))
        self._trained = {id(p) for trainer in trainers for p in _parameters(trainer)}
        self._graphs: list[torch.cuda.CUDAGraph] = []
        if torch.cuda.is_initialized():
            gc.collect()
            self._graphs = holders.alive(torch.cuda.CUDAGraph)

    def obstacle(self, place: Place) -> str | None:
        layer, weight = place.layer, place.weight
        if fsdp.manages(layer):
            return "its weight is sharded"
        # from_pretrained leaves requires_grad set, so that alone is no sign of training.
        if weight.requires_grad and (
            layer.training
            or weight.grad is not None
            or id(weight) in self._trained
            or _torch.has_gradient_hooks(weight)
        ):
            return "its weight is being trained; if not, call requires_grad_(False) on it"
        return None

    def untuned_obstacle(self, weight: Tensor) -> str | None:
        return "no tuned kernel reads it packed, which needs force=True"

    def install(self, place: Place, packed: PackedWeight) -> None:
        if packed.is_cuda:
            keep_for_older_graphs(self._graphs, place.weight.data, packed)
        super().install(place, packed)


def _parameters(trainer: Optimizer | DistributedDataParallel) -> Any:
    if isinstance(trainer, nn.Module):
        return trainer.parameters() if hasattr(trainer, "reducer") else ()
    return (p for group in vars(trainer).get("param_groups", ()) for p in group["params"])


class Packable(nn.Module):
    """A layer whose packed weights stay so when `assign=True` replaces them."""

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        parameters = _torch.own_parameters(self)
        were_packed = [name for name, own in parameters.items() if isinstance(own, PackedWeight)]
        super()._load_from_state_dict(*args, **kwargs)
        for name in were_packed:
            loaded = parameters[name]
            # A parameter that the caller gave stays as it is.
            if type(loaded) is nn.Parameter and loaded is not state[f"{prefix}{name}"]:
                memory = Memory.borrowing(loaded.data)
                if memory.shape:
                    setattr(
                        self, name, nn.Parameter(PackedWeight._over(memory), loaded.requires_grad)
                    )
