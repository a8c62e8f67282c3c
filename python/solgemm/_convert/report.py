"""What became of a model's modules. Each host puts it in its own words."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from tqdm import tqdm


@dataclass(eq=False)
class Outcome:
    """Each dict goes by a module's name."""

    left: dict[str, str] = field(default_factory=dict)  # why it is not served
    packed: dict[str, int] = field(default_factory=dict)  # the bytes saved
    dense: dict[str, str] = field(default_factory=dict)  # why it is served but not packed
    checks: list[str] = field(default_factory=list)  # what was found on unproven GPUs

    def packing_in_words(self) -> str:
        saved = tqdm.format_sizeof(sum(self.packed.values()), "B")
        return f"It packed {counted(len(self.packed), 'weight')}, which saves {saved}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def names_by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    return names
