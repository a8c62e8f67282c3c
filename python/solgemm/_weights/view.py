"""A tensor whose values are those of a Memory, and whose layout is that of a dense view of them."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from solgemm import _torch
from solgemm._weights import attributes
from solgemm._weights.memory import Memory, Shape, contiguous_strides

Layout = tuple[torch.dtype, Shape, Shape, int]
View = TypeVar("View", bound="MemoryView")

_NO_DATA = (
    "solgemm: this code reads a packed weight's memory without going through PyTorch. Give it "
    "solgemm.unpack(weight), or first call weight.data_ptr(), which makes the weight dense"
)


class MemoryView(Tensor):
    __dict__ = attributes.DICT
    _memory: Memory
    # Compiled code reads these of the memory from here, where Dynamo can guard on them.
    _buffer: Tensor
    _matrix_shape: Shape
    _is_matrix: bool  # the whole bfloat16 matrix or stack, and not some other view of it

    @classmethod
    def _over(cls: type[View], memory: Memory, layout: Layout | None = None) -> View:
        whole = None
        if memory.shape:
            whole = torch.bfloat16, memory.shape, contiguous_strides(memory.shape), 0
        dtype, shape, strides, offset = layout = layout or whole or layout_of(memory.tensor)
        self: View = _torch.make_wrapper(
            cls, shape, strides, offset, dtype=dtype, device=memory.tensor.device
        )
        if memory.is_real:  # or whoever reads its storage would follow a null pointer
            _torch.refuse_data_pointer(self, _NO_DATA)
        self._refer_to(memory, layout == whole)
        return self

    def _refer_to(self, memory: Memory, is_matrix: bool) -> None:
        self._memory, self._buffer = memory, memory.tensor
        self._matrix_shape, self._is_matrix = memory.shape, is_matrix

    def _view_of(self, values: Tensor, experts: range | None = None) -> Tensor:
        """This view, taken of the memory's dense values, or of those of some experts."""
        if self._is_whole:
            return values
        skipped = 0 if experts is None else experts.start * values[0].nbytes // self.itemsize
        offset = self.storage_offset() - skipped
        return self._elements(values).as_strided(self.shape, self.stride(), offset)

    def _scatter(self, view: Tensor, values: Tensor) -> None:
        """Writes this view's place in `values`. A compiler refuses a write through `_view_of`."""
        elements, layout = self._elements(values), layout_of(self)[1:]
        elements.copy_(elements.as_strided_scatter(view, *layout))

    def _elements(self, values: Tensor) -> Tensor:
        step = max(self.itemsize // values.itemsize, 1)
        return values.view(-1)[: values.numel() // step * step].view(self.dtype)

    @property
    def _is_whole(self) -> bool:
        return self._is_matrix or not self._matrix_shape

    def _values(self, after: Tensor | None = None) -> Tensor:
        """Only to be read, as it may be a temporary."""
        experts = experts_under([self])
        return self._view_of(self._memory.values(after, experts), experts)

    def _pinned(self) -> Tensor:
        """A plain tensor that shares this one's memory from now on."""
        self._memory.pin()
        with _torch.without_modes(), torch.inference_mode(self._buffer.is_inference()):
            plain = self._values().data
        self._set_metadata(plain)  # for code that goes straight to this tensor's storage
        return plain

    def _set_metadata(self, source: Tensor) -> None:
        with _torch.without_function(), _torch.without_dispatch():
            Tensor.data.__set__(self, source)  # type: ignore[attr-defined]

    def _assign(self, new: Tensor, may_pack: bool = True) -> None:
        """What `self.data = new` does: from now on the two share their memory."""
        if isinstance(new, MemoryView):
            memory, is_matrix = new._memory, new._is_matrix
            self._set_metadata(new)
        else:
            memory = Memory.borrowing(new) if may_pack else Memory(new.data, ())
            is_matrix = bool(memory.shape)
            with torch.inference_mode(self.is_inference()):
                self._set_metadata(self._over(memory) if is_matrix else new)
        if isinstance(self, nn.Parameter) and memory is not self._memory:
            self._memory.bequeath_graphs(memory)
        self._refer_to(memory, is_matrix)
        if memory.shape and not memory.is_packed:
            memory.note_assignment()
        elif not memory.shape and _can_become_plain(self):
            swap_into(self, memory.tensor.data)


def experts_under(views: Sequence[MemoryView]) -> range | None:
    """Of views of one packed stack: the experts that they reach, unless all must be unpacked."""
    memory = views[0]._memory
    if len(memory.shape) != 3 or not memory.is_packed or memory.is_traced:
        return None
    if any(view.numel() == 0 or view.itemsize > 2 for view in views):
        return None
    expert_bytes = 2 * math.prod(memory.shape[1:])
    reached = [
        int(offset) * view.itemsize // expert_bytes
        for view in views
        for offset in (view.storage_offset(), _last_offset(view))
    ]
    experts = range(min(reached), max(reached) + 1)
    return experts if len(experts) < memory.shape[0] else None


def _last_offset(view: Tensor) -> int:
    steps = zip(view.shape, view.stride(), strict=True)
    return int(view.storage_offset()) + sum((size - 1) * stride for size, stride in steps)


def layout_of(tensor: Tensor) -> Layout:
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()  # type: ignore[return-value]


def _can_become_plain(view: MemoryView) -> bool:
    return isinstance(view, nn.Parameter) and not (
        _torch.is_held_by_autograd(view)
        or _torch.has_gradient_hooks(view)
        or view._memory.is_in_a_graph
    )


def swap_into(parameter: Tensor, values: Tensor) -> None:
    """The same Python object becomes a parameter of `values`, packed or plain."""
    with torch.inference_mode(values.is_inference()):
        other = nn.Parameter(values, parameter.requires_grad)
    attributes.whole_dict(other).update(attributes.user_attributes(parameter))
    if isinstance(parameter, MemoryView):
        parameter._memory.bequeath_graphs(parameter)
    gradient = parameter.grad
    _torch.swap(parameter, other)
    if gradient is not None:
        gradient.data = gradient.data.to(values.device, values.dtype)
        parameter.grad = gradient
    if other.requires_grad and _torch.is_held_by_autograd(other):
        # A backward pass that was recorded earlier ends in the old tensor.
        def pass_gradient_on(old: Tensor) -> None:
            torch.autograd.backward(parameter, old.grad)
            old.grad = None

        other.register_post_accumulate_grad_hook(pass_gradient_on)
