"""Runs any operator on packed weights, so that each write reaches them.

Only PyTorch's own operators are trusted to say what they write, and to have done so when they
return. They run on unpacked temporaries. Any other operator gets dense memory that stays.
"""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from solgemm import _torch
from solgemm._weights import buffer, graphs
from solgemm._weights.memory import Memory
from solgemm._weights.view import MemoryView, experts_under, layout_of

aten = torch.ops.aten
_TRUSTED = ("aten", "prims", "solgemm")
_COLLECTIVES = "c10d"

Parts = dict[Memory, range | None]  # the experts that an operator reaches, if not all of a memory


def run(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
        return result
    if args and isinstance(weight := args[0], MemoryView):
        if operator is aten.record_stream.default:
            return operator(weight._buffer, *args[1:])
        if operator is aten.detach.default or _is_view_that_may_stay_packed(operator, weight):
            return _view(operator, *args, **kwargs)
        if operator in _torch.COPIES and _copy_stays_packed(weight, **kwargs):
            return _packed_copy(operator, weight, **kwargs)
        if operator is aten.copy_.default and _ends_compiled_writes(weight, args[1]):
            weight._buffer.copy_(args[1]._buffer)
            return weight
    return _on_dense(operator, args, kwargs)


def _ends_compiled_writes(target: MemoryView, source: Tensor) -> bool:
    """A compiler ends a graph by copying each input's new form into it, with no other operator."""
    return (
        isinstance(source, MemoryView)
        and not target._memory.is_real
        and not _torch.is_functional(target._buffer)
        and layout_of(source) == layout_of(target)
        and (source._buffer.dtype, source._buffer.shape)
        == (target._buffer.dtype, target._buffer.shape)
    )


def _is_view_that_may_stay_packed(operator: Any, weight: MemoryView) -> bool:
    return operator.is_view and operator.namespace == "aten" and not weight._memory.is_pinned


def _view(operator: Any, weight: MemoryView, *args: Any, **kwargs: Any) -> Any:
    if operator is aten.detach.default:
        views = weight
    else:
        with _torch.without_modes():
            matrix = torch.empty(weight._matrix_shape, dtype=torch.bfloat16, device="meta")
            views = operator(weight._view_of(matrix), *args, **kwargs)
    with torch.inference_mode(weight.is_inference()):  # a view is what its base is
        return _torch.tree_map_only(
            Tensor, lambda view: weight._over(weight._memory, layout_of(view)), views
        )


def _copy_stays_packed(weight: MemoryView, **options: Any) -> bool:
    # A graph or a compiler would copy the buffer alone, and miss a spill that comes later.
    memory = weight._memory
    return (
        weight._is_matrix
        and memory.is_packed
        and not (memory.is_traced or graphs.is_capturing(memory.tensor))
        and options.get("dtype") in (None, torch.bfloat16)
        and (options.get("device") or memory.tensor.device).type in ("cpu", "cuda")
        and not options.get("pin_memory")
    )


def _packed_copy(operator: Any, weight: MemoryView, **options: Any) -> MemoryView:
    memory = weight._memory
    source = buffer.pack(memory.values()) if memory.spilled_bytes else memory.tensor
    # Never non_blocking: the host could unpack the bytes before they have arrived.
    copy = source.to(options.get("device") or source.device, copy=source is memory.tensor)
    return weight._over(Memory(copy, memory.shape))


def _on_dense(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    named = dict(zip(_torch.argument_names(operator), args, strict=False)) | kwargs
    weights = weights_in(named)
    is_collective = operator.namespace == _COLLECTIVES
    is_waited_for = is_collective and _is_synchronous(named)
    names = named if is_waited_for else _torch.written_arguments(operator)
    written = weights_in([named.get(name) for name in names])
    changed = {weight._memory for weight in written}

    for weight in filter(lambda weight: weight._memory.is_real, weights):
        if _needs_lasting_memory(operator, weight._memory, changed):
            weight._memory.pin()
        elif is_collective and not is_waited_for:
            weight._memory.lend()
    with ExitStack() as locks:
        for memory in sorted(changed, key=id):
            locks.enter_context(memory.write_lock)
        parts = _parts(weights)
        matrices = _matrices(operator, args, weights, parts)
        result, moved = _call(operator, args, kwargs, matrices, parts, written)
        if is_waited_for:
            _wait_for(result)
        for memory, matrix in matrices.items():
            if not is_collective and _is_kept(memory, matrix):
                if parts[memory] is not None:  # an alias needs all of the stack's memory
                    memory.pin()
                    return _on_dense(operator, args, kwargs)
                memory.lend(matrix)
                memory.pin()
            elif memory in changed and memory.is_packed:
                memory.write(matrix, parts[memory])
    for weight, view in moved:
        weight._assign(view, may_pack=False)
    return result


def _call(
    operator: Any,
    args: Any,
    kwargs: Any,
    matrices: dict[Memory, Tensor],
    parts: Parts,
    written: list[MemoryView],
) -> tuple[Any, list[tuple[MemoryView, Tensor]]]:
    """Returns the result, and each weight whose layout has changed with its new dense view."""
    views: dict[int, Tensor] = {}
    scattered = {id(w): w for w in written if not (w._memory.is_real or w._is_whole)}

    def dense(weight: MemoryView) -> Tensor:
        view = weight._view_of(matrices[weight._memory], parts[weight._memory])
        if weight._memory.is_real:
            view = view.detach()  # which an operator may give another layout
        return views.setdefault(id(weight), view.clone() if id(weight) in scattered else view)

    dense_args, dense_kwargs = _torch.tree_map_only(MemoryView, dense, (args, kwargs))
    result = operator(*dense_args, **dense_kwargs)
    for key, weight in scattered.items():
        weight._scatter(views[key], matrices[weight._memory])
    pairs = [(weight, views[id(weight)]) for weight in written]
    originals = {id(view): weight for weight, view in pairs}
    result = _torch.tree_map_only(Tensor, lambda each: originals.get(id(each), each), result)
    views.clear()  # at once, or they would pass for aliases that the operator left
    return result, [pair for pair in pairs if _has_moved(operator, *pair)]


def _needs_lasting_memory(operator: Any, memory: Memory, changed: set[Memory]) -> bool:
    return (
        operator.namespace not in (*_TRUSTED, _COLLECTIVES)
        or torch.Tag.inplace_view in operator.tags
        or (memory in changed and graphs.is_capturing(memory.tensor))  # packing cannot be captured
    )


def weights_in(arguments: Any) -> list[MemoryView]:
    return [leaf for leaf in _torch.tree_leaves(arguments) if isinstance(leaf, MemoryView)]


def _parts(weights: list[MemoryView]) -> Parts:
    views: dict[Memory, list[MemoryView]] = {}
    for weight in weights:
        views.setdefault(weight._memory, []).append(weight)
    return {memory: experts_under(own) for memory, own in views.items()}


def _matrices(
    operator: Any, args: Any, weights: list[MemoryView], parts: Parts
) -> dict[Memory, Tensor]:
    """One for each memory, so that views of one matrix still overlap."""
    if operator is aten.copy_.default and len(weights) == 1 and weights[0] is args[0]:
        memory = weights[0]._memory
        if weights[0]._is_matrix and memory.is_packed:  # no old value is left
            return {memory: memory.tensor.new_empty(memory.shape, dtype=torch.bfloat16)}
    return {memory: memory.values(experts=experts) for memory, experts in parts.items()}


def _is_synchronous(named: dict[str, Any]) -> bool:
    return named.get("async_op") is False and not _torch.is_coalescing_collectives()


def _wait_for(result: Any) -> None:
    """The caller would do this next, but the weights must be packed before that."""
    for work in _torch.tree_leaves(result):
        if isinstance(work, torch.ScriptObject) and (own := torch.distributed.Work.unbox(work)):
            own.wait()


def _has_moved(operator: Any, weight: MemoryView, view: Tensor) -> bool:
    return torch.Tag.inplace_view in operator.tags or view.shape != weight.shape


def _is_kept(memory: Memory, matrix: Tensor) -> bool:
    """Whether the operator left an alias of memory that would otherwise go away."""
    if memory.is_traced or graphs.is_capturing(matrix):
        return False
    return memory.is_packed and _torch.has_aliases(matrix)
