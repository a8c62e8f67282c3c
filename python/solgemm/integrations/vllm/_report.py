"""What became of a model's layers, and the log line that says so."""

from dataclasses import dataclass, field

import solgemm
from solgemm._convert.report import Outcome, counted, names_by_reason


@dataclass(eq=False)
class Report(Outcome):
    """Names of modules; some with a reason."""

    linear: list[str] = field(default_factory=list)
    experts: list[str] = field(default_factory=list)
    heads: list[str] = field(default_factory=list)
    fused: list[str] = field(default_factory=list)
    unfused: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        experts = f", {counted(len(self.experts), 'layer')} of experts" if self.experts else ""
        sentences = (
            f"solgemm {solgemm.__version__} serves {counted(len(self.linear), 'linear layer')}"
            f"{experts} and {counted(len(self.heads), 'head')}, with "
            f"{counted(len(self.fused), 'fused gate')}.",
            f"{self.packing_in_words()}." if self.packed else "",
            _reasons("Not packed", self.dense),
            _reasons("Not fused", self.unfused),
            self.left_in_words(),
            *(f"{check}." for check in self.checks),
        )
        return " ".join(filter(None, sentences))

    def left_in_words(self) -> str:
        return _reasons("Left to vLLM", self.left)


def _reasons(heading: str, reasons: dict[str, str]) -> str:
    groups = names_by_reason(reasons)
    parts = (
        f"{first}{f' and {len(others)} more' if others else ''} ({reason})"
        for reason, (first, *others) in groups.items()
    )
    return f"{heading}: {'; '.join(parts)}." if groups else ""
