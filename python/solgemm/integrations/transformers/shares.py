"""Counts a model's weights by what became of them, and puts that in words."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from solgemm._convert.report import names_by_reason
from solgemm.integrations.transformers import layers


@dataclass
class Shares:
    """Fractions of a model's weights. One that several modules hold counts once."""

    served: float
    served_if_cast: float  # float32, which only autocast or mixed precision brings to the library
    embeddings: float
    by_module: dict[str, float]

    @classmethod
    def of(cls, model: nn.Module) -> "Shares":
        modules = dict(model.named_modules())
        weights = {name: _weights(module) for name, module in modules.items()}
        # A tied weight goes to the layer that multiplies by it.
        order = sorted(
            modules,
            key=lambda name: (
                not _is_served(modules[name]),
                isinstance(modules[name], nn.Embedding),
            ),
        )
        sizes = {}
        seen: set[int] = set()
        for name in order:
            sizes[name] = sum(w.numel() for w in weights[name] if id(w) not in seen)
            seen.update(map(id, weights[name]))
        total = sum(sizes.values()) or 1

        def share(names: Iterable[str]) -> float:
            return sum(sizes[name] for name in names) / total

        served = {name for name in modules if _is_served(modules[name])}
        wide = {name for name in served if any(w.dtype is torch.float32 for w in weights[name])}
        embeddings = (name for name in modules if isinstance(modules[name], nn.Embedding))
        by_module = {name: size / total for name, size in sizes.items() if size}
        return cls(share(served - wide), share(wide), share(embeddings), by_module)

    def summary(self) -> str:
        text = f"It serves {self.served:.1%} of the weights"
        if self.served_if_cast:
            text += (
                f", and {self.served_if_cast:.1%} more (float32) under autocast or mixed precision"
            )
        if self.embeddings:
            text += f"; {self.embeddings:.1%} are embeddings, which are only looked up"
        return text

    def lines(self, outcome_form: str, outcomes: dict[str, str]) -> list[str]:
        """A line for each outcome that some module has."""
        lines = []
        for outcome, names in names_by_reason(outcomes).items():
            example = (names[0] or "the model itself") + (", ..." if len(names) > 1 else "")
            share = sum(self.by_module.get(name, 0) for name in names)
            weights = f": {share:.1%} of the weights" if share else ""
            lines.append(f"  {len(names)} {outcome_form.format(outcome)} ({example}){weights}")
        return lines


def _is_served(module: nn.Module) -> bool:
    return bool(layers.served_places(module))


def _weights(module: nn.Module) -> list[Tensor]:
    tensors: list[Tensor] = list(module.parameters(recurse=False))
    if hasattr(module, "in_features") and not isinstance(module, nn.Linear):
        tensors += module.buffers(recurse=False)  # where quantised layers keep theirs
    return [tensor for tensor in tensors if not nn.parameter.is_lazy(tensor)]
