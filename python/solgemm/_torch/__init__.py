"""Every private name of PyTorch that the package uses, each with the reason for it."""

# ruff: noqa: ANN401  (these are untyped)

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as module_globals

TESTED_RELEASES = "2.10 to 2.16"


@contextmanager
def required() -> Iterator[None]:
    """Goes around code that only looks up private names."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"solgemm: PyTorch {torch.__version__} lacks a name that solgemm needs ({error}). "
            f"Install one of the tested releases, {TESTED_RELEASES}"
        ) from error


with required():
    import torch._C._dynamo.guards
    import torch._functorch.utils
    import torch._subclasses.functional_tensor
    import torch.utils._python_dispatch
    import torch.utils._pytree
    from torch.multiprocessing.reductions import shared_cache

    _C: Any = torch._C

    # An eager call's cost is the host's, and these skip layers of Python that add microseconds.
    empty_strided_cpu = _C._dynamo.guards._empty_strided_cpu
    empty_strided_cuda = _C._dynamo.guards._empty_strided_cuda
    _call_boxed = _C._dispatch_call_boxed
    current_gpu = _C._cuda_getDevice if torch.backends.cuda.is_built() else int

    # No public function says what is transforming, tracing or watching a call.
    has_autocast = _C._is_any_autocast_enabled
    has_dispatch_mode = _C._len_torch_dispatch_stack
    has_function_mode = _C._is_torch_function_mode_enabled
    has_transforms = _C._are_functorch_transforms_active
    function_modes: Any = torch.overrides._get_current_function_mode_stack
    is_legacy_batched = _C._functorch.is_legacy_batchedtensor
    _is_jit_tracing = _C._is_tracing
    # Tracers, such as torch.export, stand the last two in for plain tensors.
    PLAIN_TENSORS = (
        nn.Parameter,
        Tensor,
        torch._subclasses.fake_tensor.FakeTensor,
        torch._subclasses.functional_tensor.FunctionalTensor,
    )

    # torch.library's own autograd rules have no forward mode, and do not compose with torch.func.
    SingleLevelFunction: Any = torch.autograd.function._SingleLevelFunction
    single_level_functions = torch._functorch.utils.enable_single_level_autograd_function
    below_autograd = _C._AutoDispatchBelowAutograd
    KEYS_AFTER_AUTOGRAD = _C._after_autograd_keyset
    is_forward_grad_enabled = _C._is_fwd_grad_enabled
    set_forward_grad_enabled = forward_ad._set_fwd_grad_enabled
    unpack_dual = torch._unpack_dual  # the public one trusts a level that compiled code drops
    without_keys = _C._ExcludeDispatchKeyGuard

    # A tensor subclass with no memory of its own is made of these.
    make_wrapper = Tensor._make_wrapper_subclass
    make_subclass = Tensor._make_subclass
    without_dispatch = _C._DisableTorchDispatch
    without_function = _C.DisableTorchFunctionSubclass
    without_modes = torch.utils._python_dispatch._disable_current_modes
    tree_leaves = torch.utils._pytree.tree_leaves
    tree_map_only = torch.utils._pytree.tree_map_only
    _refuse_data_pointer = _C._set_storage_data_ptr_access_error_msg
    _SchemaInfo = _C._SchemaInfo

    # `plain.data = packed` reaches no hook of the subclass, but it calls this operator.
    DATA_ASSIGNMENT_CHECK = torch.ops.aten._has_compatible_shallow_copy_type.default
    COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default)

    # The public swap_tensors refuses a parameter that a weak reference or a graph holds.
    _swap_impl = _C._swap_tensor_impl
    _storage_use_count = _C._storage_Use_Count

    # Pickles that name these load with weights_only=True, and without solgemm.
    rebuild_parameter = torch._utils._rebuild_parameter_with_state
    rebuild_on_device = torch._utils._rebuild_device_tensor_from_cpu_tensor

# The modules that trace a program. They look at a tensor's storage, and never at its contents.
TRACERS = (
    *("torch._dynamo", "torch._export", "torch._functorch", "torch._higher_order_ops"),
    *("torch._inductor", "torch._library", "torch._subclasses", "torch.export", "torch.fx"),
)
HELPERS = ("torch._tensor", "torch.utils._python_dispatch")  # which act for their callers
CACHE_KEY_PICKLER = ("torch._inductor.codecache", "dumps")
# Turns a subclass's inner tensors into parameters, which torch.export.save then stores.
PARAMETER_UNWRAPPER = "torch._functorch._aot_autograd.subclass_parametrization"
IS_PARAMETER = "_is_param"  # the attribute that makes a subclass's instance an nn.Parameter


def is_functional(tensor: Tensor) -> bool:
    """Whether a compiler is turning writes to it into new values."""
    return isinstance(tensor, PLAIN_TENSORS[-1])


def in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Whether anything but autocast and reverse-mode autograd must see each operator."""
    return bool(
        forward_ad._current_level >= 0
        or has_dispatch_mode()
        or has_function_mode()
        or has_transforms()
        or _is_jit_tracing()
    )


def unwrapped(operator: Any) -> Callable[..., Any]:
    """The operator without its Python object, and so without __torch_function__."""
    return partial(_call_boxed, operator._handle)


def argument_names(operator: Any) -> list[str]:
    return [argument.name for argument in operator._schema.arguments]


@cache
def written_arguments(operator: Any) -> list[str]:
    """Unlike the schema's own marks, this knows that batch norm writes its statistics."""
    return list(filter(_SchemaInfo(operator._schema).is_mutable, argument_names(operator)))


def is_coalescing_collectives() -> bool:
    """If so, even a synchronous collective only starts when the batch ends."""
    return bool(torch.distributed.distributed_c10d._world.pg_coalesce_state)


def refuse_data_pointer(wrapper: Tensor, message: str) -> None:
    with without_function():
        _refuse_data_pointer(Tensor.untyped_storage(wrapper)._cdata, message)


def has_aliases(tensor: Tensor) -> bool:
    """Whether another tensor uses its storage. One use is its own, and one the storage object's."""
    return bool(_storage_use_count(tensor.untyped_storage()._cdata) > 2)


def is_shared_with_processes(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    is_mapped = not storage.resizable() if tensor.is_cuda else storage.is_shared()
    return is_mapped or any(sent.cdata == storage._cdata for sent in shared_cache.values())


def is_held_by_autograd(tensor: Tensor) -> bool:
    return bool(tensor._use_count() > 1)  # type: ignore[attr-defined]


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def swap(first: Tensor, second: Tensor) -> None:
    """Each Python object takes the other's tensor, class and attributes."""
    _swap_impl(first, second)
    first.__class__, second.__class__ = second.__class__, first.__class__
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """Read a microsecond sooner than through __getattr__, and with no property's code run."""
    return module._parameters


def own_children(module: nn.Module) -> dict[str, Any]:
    """Unlike named_children, this has each name of a child that has several."""
    return module._modules


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def has_global_hooks() -> bool:
    return bool(
        module_globals._global_forward_hooks
        or module_globals._global_forward_pre_hooks
        or module_globals._global_backward_hooks
        or module_globals._global_backward_pre_hooks
    )
