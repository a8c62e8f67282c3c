"""Decides where Inductor's kernels let the next kernel start early. It has no public way to.

Another library's kernel may read before its own wait, trusting that nobody triggers early. So only
the kernel straight before one of ours triggers, and ours do so only after their wait. Everyone else
then sees finished work, as if dependent launch were off.
"""

# ruff: noqa: ANN401  (Inductor is untyped)

from collections.abc import Callable
from functools import cache
from typing import Any

from solgemm._torch import required

with required():
    from torch._inductor import scheduler
    from torch._inductor.codegen.triton import TritonKernel
    from torch._inductor.virtualized import V
    from torch._ops import OpOverload

DEPENDENT_LAUNCH = "triton.enable_pdl"
CAN_PLACE_TRIGGERS = hasattr(TritonKernel, "_filter_pdl")  # from PyTorch 2.11 on


@cache
def trigger_only_before(is_ours: Callable[[str], bool]) -> None:
    """Each kernel opens with its wait, and triggers if the next operator's name is ours."""
    own_filter = TritonKernel._filter_pdl

    def place_wait_and_trigger(kernel: Any, code: Any) -> None:
        if kernel._enable_pdl_codegen():
            wait, trigger = kernel.GDC_WAIT, kernel.GDC_LAUNCH
            others = [line for line in code._lines if not _has(line, wait, trigger)]
            code._lines = [*([trigger] if is_ours(_next_operator()) else []), wait, *others]
        own_filter(kernel, code)

    TritonKernel._filter_pdl = place_wait_and_trigger  # type: ignore[method-assign, assignment]


def _has(line: object, *instructions: str) -> bool:
    return isinstance(line, str) and any(instruction in line for instruction in instructions)


def _next_operator() -> str:
    """The name of that which is called straight after the kernel being written, if one is."""
    nodes, current = V.graph.scheduler.nodes, V.graph.scheduler.current_node
    # Other kinds of node may launch several kernels.
    is_one_kernel = type(current) in (scheduler.SchedulerNode, scheduler.FusedSchedulerNode)
    if not is_one_kernel or current not in nodes:
        return ""
    for node in nodes[nodes.index(current) + 1 :]:
        if not isinstance(node, scheduler.NopKernelSchedulerNode):
            operator = getattr(node.node, "op_overload", None)
            return operator.name() if isinstance(operator, OpOverload) else ""
    return ""
