"""Losslessly packed bfloat16 weights, as a tensor that behaves as the dense one would."""

# ruff: noqa: ANN401  (PyTorch's hooks are untyped)

import copy
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import reduce_tensor

from solgemm import _torch
from solgemm._weights import attributes, buffer, callers, interception, operations
from solgemm._weights.callers import Purpose
from solgemm._weights.memory import Memory, Shape
from solgemm._weights.view import MemoryView, layout_of, swap_into

# Functions that have a way of their own for packed weights.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def pack(weight: Tensor) -> "PackedWeight":
    """Returns the same bfloat16 weights in about 12 bits each, on the same device.

    They are a matrix `[N, K]`, or a stack of experts `[E, N, K]`. The result is a tensor that
    `linear`, `swiglu`, `geglu` and `experts` read as it is. Any other operation works on an
    unpacked temporary, and one that writes packs its result again. Of a stack, only the experts
    that it reaches are unpacked and packed.
    """
    if not isinstance(weight, Tensor):
        raise TypeError(f"solgemm: weight is a {type(weight).__name__}; expected a tensor")
    if not (weight.is_cuda or weight.is_cpu):
        raise RuntimeError(f"solgemm: weight is on {weight.device}; expected a CUDA or CPU device")
    if weight.layout is not torch.strided:
        raise RuntimeError(f"solgemm: weight has layout {weight.layout}; expected a dense tensor")
    dense = weight._values() if isinstance(weight, PackedWeight) else weight.detach()
    return over_buffer(buffer.pack(dense), tuple(weight.shape))


def over_buffer(packed: Tensor, shape: Shape) -> "PackedWeight":
    interception.install()
    return PackedWeight._over(Memory(packed, shape))


def unpack(packed: Tensor) -> Tensor:
    """Returns a new dense tensor with every bit that was packed. It has no gradient."""
    if not isinstance(packed, PackedWeight):
        raise TypeError(f"solgemm: packed is a {type(packed).__name__}; expected a result of pack")
    return packed._values() if packed._memory.is_packed else packed._values().clone()


def is_packed(weight: object) -> bool:
    """Whether its values are packed at this moment."""
    return isinstance(weight, PackedWeight) and weight._memory.is_packed


def as_operands(weight: Tensor, up_weight: Tensor | None) -> tuple[Tensor, Tensor | None, Shape]:
    """The buffers and their shape if the library can read both packed; else dense weights."""
    if (shape := _packed_shape(weight)) and up_weight is None:
        return weight._buffer, None, shape  # type: ignore[attr-defined]
    if up_weight is not None and _packed_shape(up_weight) == shape != ():
        return weight._buffer, up_weight._buffer, shape  # type: ignore[attr-defined]
    return dense_values(weight), dense_values(up_weight), ()


def as_stack(weight: Tensor) -> tuple[Tensor, Shape]:
    """The same for a stack of experts."""
    if shape := _packed_shape(weight, dims=3):
        return weight._buffer, shape  # type: ignore[attr-defined]
    return dense_values(weight), ()


def dense_values(tensor: Any) -> Any:
    return tensor._values() if type(tensor) is PackedWeight else tensor


def _packed_shape(weight: Tensor, dims: int = 2) -> Shape:
    if (
        type(weight) is not PackedWeight
        or not weight._is_matrix
        or len(weight._matrix_shape) != dims
    ):
        return ()
    if weight._buffer.dtype is not torch.uint8:
        weight._memory.settle()
    return weight._matrix_shape if weight._buffer.dtype is torch.uint8 else ()


def _on_dense_memory(name: str) -> Callable[..., Any]:
    """For a method that reaches the memory without an operator."""

    def method(self: "PackedWeight", *args: Any, **kwargs: Any) -> Any:
        others = (each._pinned() if isinstance(each, PackedWeight) else each for each in args)
        plain = self._pinned().requires_grad_(self.requires_grad)
        result = getattr(plain, name)(*others, **kwargs)
        return self if result is plain else result

    return method


def _unflatten(inner: Any, context: Any, shape: Shape, strides: Shape) -> Tensor:
    matrix_shape, dtype, offset = context
    layout = (dtype, tuple(shape), tuple(strides), offset)
    return PackedWeight._over(Memory.holding(inner["_buffer"], matrix_shape), layout)


@dataclass
class _HiddenFromMovers:
    """Without this method a tensor has no parts, and is moved and measured as a plain one is."""

    method: Callable[..., Any]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is not None and callers.purpose() in (Purpose.MOVING, Purpose.FINDING_TIES):
            raise AttributeError(self.method.__name__)
        return self.method


class PackedWeight(MemoryView):
    """A packed matrix or stack, or a view of one. Views share their memory, and so every write.

    Where it cannot stay packed, the same object holds dense memory instead.
    """

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        """Tools rebuild a parameter as `type(parameter)(data, requires_grad)`."""
        return nn.Parameter(data, requires_grad)

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        """The memory that the packed matrix takes."""
        if self._memory.is_packed:
            return self._buffer.nbytes + self._memory.spilled_bytes
        return self.numel() * self.itemsize

    @property
    def data(self) -> Tensor:
        memory = self._memory
        return self._pinned() if memory.is_pinned and not memory.is_traced else super().data

    @data.setter
    def data(self, new: Tensor) -> None:
        if not isinstance(new, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(new).__name__}")
        self._assign(new)

    @property
    def __class__(self) -> type:
        return type(self)

    @__class__.setter
    def __class__(self, new: type) -> None:
        if callers.purpose() is not Purpose.SWAPPING:  # a tool's own class of parameters
            swap_into(self, self._pinned())
        vars(object)["__class__"].__set__(self, new)

    def untyped_storage(self) -> Any:
        purpose = callers.purpose() if self._memory.is_real else Purpose.TRACING
        if purpose is Purpose.TRACING:
            # Not one that another tensor has, for a tracer would try to share it.
            with _torch.without_modes():
                source = self._over(self._memory, layout_of(self)) if self._memory.is_real else self
            with _torch.without_function():
                return Tensor.untyped_storage(source)
        if purpose is Purpose.FINDING_TIES and self._memory.is_packed:
            return callers.StorageIdentity(
                self._buffer.data_ptr(), 2 * math.prod(self._matrix_shape)
            )
        return self._pinned().untyped_storage()

    def data_ptr(self) -> int:
        purpose = callers.purpose() if self._memory.is_packed else Purpose.UNKNOWN
        if purpose is Purpose.FINDING_TIES:
            return self._buffer.data_ptr() + int(self.storage_offset()) * self.itemsize
        if purpose is Purpose.READING and not isinstance(self, nn.Parameter):
            self._saved_copy = unpack(self)  # it goes with the state_dict
            return self._saved_copy.data_ptr()
        return self._pinned().data_ptr()

    const_data_ptr = data_ptr
    numpy = _on_dense_memory("numpy")
    apply_ = _on_dense_memory("apply_")
    map_ = _on_dense_memory("map_")
    map2_ = _on_dense_memory("map2_")
    is_set_to = _on_dense_memory("is_set_to")
    __dlpack__ = _on_dense_memory("__dlpack__")

    def is_shared(self) -> bool:
        return bool(self._buffer.is_shared())

    def tolist(self) -> Any:
        return self._values().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        state = "packed" if self._memory.is_packed else "unpacked"
        return f"PackedWeight(shape={list(self.shape)}, device='{self.device}', {state})"

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if self.dim() == 0 else repr(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        result = self.detach().clone()
        if isinstance(self, nn.Parameter):
            return nn.Parameter(result, self.requires_grad)
        vars(result).update(copy.deepcopy(attributes.user_attributes(self), memo))
        return result.requires_grad_(self.requires_grad)

    def __copy__(self) -> Tensor:
        result = self.detach().requires_grad_(self.requires_grad)
        attributes.whole_dict(result).update(attributes.whole_dict(self))
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Writes a dense tensor, which waits on the host until the pickle is complete."""
        if callers.purpose() is Purpose.HASHING:  # compiled code depends on the buffer's size too
            layout = self.shape, self.stride(), self.storage_offset(), self.dtype
            return tuple, ((self._buffer, self._matrix_shape, layout, self.requires_grad),)
        if isinstance(self, nn.Parameter):
            state: Any = OrderedDict(), attributes.user_attributes(self)
            return _torch.rebuild_parameter, (self.detach(), self.requires_grad, *state)
        on_host = unpack(self).cpu()
        return _torch.rebuild_on_device, (on_host, self.dtype, str(self.device), self.requires_grad)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        memory = self._memory
        # Compiled code may capture lent memory unseen, and packed bytes must never be stored.
        if memory.is_real and (
            not memory.is_packed or callers.purpose() is Purpose.STORING_ITS_PARTS
        ):
            memory.pin()
        return ["_buffer"], (self._matrix_shape, self.dtype, self.storage_offset())

    __tensor_unflatten__ = _HiddenFromMovers(_unflatten)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in FUNCTIONS:
            return FUNCTIONS[function](*args, **(kwargs or {}))
        with _torch.without_function():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return operations.run(operator, args, kwargs or {})


def _share_with_another_process(weight: PackedWeight) -> Any:
    plain = weight._pinned()
    if isinstance(weight, nn.Parameter):
        return reduce_tensor(nn.Parameter(plain, weight.requires_grad))
    return reduce_tensor(plain.requires_grad_(weight.requires_grad))


ForkingPickler.register(PackedWeight, _share_with_another_process)
