"""Every use of torch's private interfaces."""

import inspect
import operator
import os
import sys
from collections.abc import Callable
from functools import cache, reduce
from types import CodeType
from typing import Any

import torch
from torch.utils import _python_dispatch, _pytree

from ..runtime import libraries

Overload = torch._ops.OpOverload
Argument = torch._C.Argument
DispatchKey = torch._C.DispatchKey
DispatchMode = _python_dispatch.TorchDispatchMode
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only

_C: Any = torch._C
_guards, _frames = _C._dynamo.guards, _C._dynamo.eval_frame

# (tensor, shape, strides, added offset): `as_strided` without a trip through the dispatcher.
reinterpret: Callable[..., torch.Tensor] = _guards._reinterpret_tensor
# Takes the arguments of `scaled_dot_product_attention`, and returns the value of an `SDPBackend`.
attention_backend: Callable[..., int] = torch._fused_sdp_choice
# Whether that op gives three-dimensional inputs a batch of one, and so picks a back end as for four.
BATCHES_3D_ATTENTION = torch.__version__ >= "2.14.0.dev0"
HAS_NAMED_TENSORS = hasattr(torch.Tensor, "has_names")
# cuBLAS and cuDNN read this once, and it outweighs torch's flags.
IS_TF32_SWITCHED_OFF = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"

_NO_WORK = frozenset(
    """
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided _efficientzerotensor resize_
    resize_as_ set_ _unsafe_view unsafe_split unsafe_split_with_sizes _local_scalar_dense record_stream
    is_pinned is_set_to _fused_sdp_choice
    """.split()
)


def allocator(device_type: str) -> Callable[..., torch.Tensor]:
    """Takes shape, strides and dtype, and allocates on the current device."""
    return getattr(_guards, f"_empty_strided_{device_type}", None) or (
        lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device_type)
    )


def arguments_of(overload: Overload) -> list[Argument]:
    return overload._schema.arguments


def schema_of(overload: Overload) -> str:
    return str(overload._schema)


def result_types(overload: Overload) -> list[str]:
    return [type_of(each) for each in overload._schema.returns]


def handle_of(overload: Overload) -> Any:
    """Its `OperatorHandle`."""
    return overload._handle


def has_native_dsl_override(overload: Overload, key: str) -> bool:
    """Whether `torch._native` has put a Python kernel of its own in front of the stock one."""
    overrides = getattr(sys.modules.get("torch._native.registry"), "_aten_override_libs", {})
    return (overload.name().removeprefix("aten::"), key) in overrides


def is_mutating(overload: Overload) -> bool:
    return overload._schema.is_mutable


def is_written(argument: Argument) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def type_of(argument: Argument) -> str:
    """Such as `Tensor`, `Optional[number]`, `List[int]` or `ScalarType`."""
    return str(argument.real_type)


def is_dispatched(overload: Overload) -> bool:
    """False for TorchScript's operators on numbers and lists, which share aten's names."""
    return bool(_C._dispatch_has_kernel(overload.name()))


def dispatch_key_for(device_type: str) -> str:
    return _C._dispatch_key_for_device(device_type)


@cache
def key_set(key: str) -> Any:
    return _C.DispatchKeySet(getattr(DispatchKey, key))


def kernel_of(overload: Overload, key: str) -> Any:
    """The one in force. Given a key's name, torch would first build a table of all keys."""
    return torch.library.get_kernel(overload, getattr(DispatchKey, key))


def has_kernel(overload: Overload, key: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(overload.name(), key))


def runs_on(overload: Overload, key: str) -> bool:
    """Whether torch has a kernel for this device, of its own or composite."""
    return bool(_C._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), key))


def is_composite_implicit(overload: Overload) -> bool:
    """Autograd sees only the ops that such an overload calls, so an override would lose gradients."""
    own_kernels = ("CPU", "CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    if not is_dispatched(overload):
        return False
    return has_kernel(overload, "CompositeImplicitAutograd") and not any(
        has_kernel(overload, key) for key in own_kernels
    )


@cache
def does_no_work(overload: Overload) -> bool:
    """Whether it computes no element: it is a view, a bare allocation or a question about a tensor."""
    is_view = overload.is_view or torch.Tag.inplace_view in overload.tags
    return (
        is_view or overload.namespace in ("profiler", "prim") or overload.overloadpacket.__name__ in _NO_WORK
    )


def run_kernel(overload: Overload, key: DispatchKey, args: Any, kwargs: Any) -> Any:
    return overload._op_dk(key, *args, **kwargs)


def composite_kernel_of(overload: Overload) -> Any:
    """The one in force. torch gives no kernel by an alias key, but fills the slot of no device with it."""
    return kernel_of(overload, "Undefined")


def has_tangent(value: Any) -> bool:
    """Whether it is a dual tensor of forward-mode AD."""
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level < 0 or not isinstance(value, torch.Tensor):
        return False
    return forward_ad.unpack_dual(value).tangent is not None


def is_under_functorch() -> bool:
    return _C._are_functorch_transforms_active()


def is_transforming_values() -> bool:
    """Whether forward-mode AD or a functorch transform is at work: a custom op has no rules for them."""
    return torch.autograd.forward_ad._current_level >= 0 or _C._are_functorch_transforms_active()


def is_transforming() -> bool:
    """Whether one of those, a dispatch mode or the JIT's tracer is at work."""
    return bool(is_transforming_values() or _C._len_torch_dispatch_stack() or _C._is_tracing())


def frees_saved_tensors() -> bool:
    """Whether the running backward pass is a plain one, after which nothing reads what was saved for it."""
    is_plain = not (torch.compiler.is_compiling() or is_transforming())
    return is_plain and not _C._autograd._get_current_graph_task_keep_graph()


def is_watching_ops() -> bool:
    """Whether a transform, a mode or the profiler would miss an op that goes past the dispatcher."""
    return is_transforming() or _C._is_torch_function_mode_enabled() or _C._autograd._profiler_enabled()


def children_of(module: torch.nn.Module) -> dict[str, Any]:
    """A module's `__getattr__` is slow to search this table, and the next."""
    return module._modules


def parameters_of(module: torch.nn.Module) -> dict[str, Any]:
    return module._parameters


def attention_implementation(config: Any) -> str:
    """Of a model from transformers, such as "sdpa"."""
    return config._attn_implementation


def experts_implementation(experts: Any) -> str | None:
    """Of a mixture's experts from transformers, such as "grouped_mm"."""
    return getattr(getattr(experts, "config", None), "_experts_implementation", None)


def behind_hub_wrapper(function: Any) -> Any:
    """Where the `kernels` package is installed, transformers' replaceable functions become modules."""
    forward: Any = getattr(type(function), "forward", None)
    if not getattr(forward, "__globals__", {}).get("__name__", "").startswith("kernels."):
        return function
    return inspect.getclosurevars(forward).nonlocals.get("func", function)


def has_hub_kernels(module: torch.nn.Module) -> bool:
    """Whether `kernels.kernelize` has replaced a function that the module calls."""
    return any("forward" in vars(each) for each in vars(module).get("_kernel_funcs", {}).values())


REPLICATE = "_replicate_for_data_parallel"  # The method by which `nn.DataParallel` copies a module.


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def receives_lazy_tensors(overload: Overload) -> bool:
    """Whether torch leaves a negative view or a zero tensor for this overload's kernel to resolve."""
    return any(
        has_kernel(overload, key.name)
        and _C._dispatch_kernel_for_dispatch_key_is_fallthrough(overload.name(), key)
        for key in (_C.DispatchKey.Negative, _C.DispatchKey.ZeroTensor)
    )


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def is_lazy(tensor: torch.Tensor) -> bool:
    return tensor.is_neg() or tensor._is_zerotensor()


def why_not_plain(raw_key_set: int, device_type: str) -> str | None:
    """Why a tensor with these dispatch keys is more than its memory, sizes and strides; None if it is not."""
    if not raw_key_set & ~_plain_keys(device_type):
        return None
    keys = _C.DispatchKeySet.from_raw_repr(raw_key_set)
    if keys.has(DispatchKey.Python):
        return "tensor subclass"
    if keys.has(DispatchKey.Negative) or keys.has(DispatchKey.ZeroTensor):
        return "negative view or zero tensor"
    if HAS_NAMED_TENSORS and keys.has(_C.DispatchKey.Named):
        return "named tensor"
    return "tensors on several devices" if device_type == "meta" else "layout"


@cache
def _plain_keys(device_type: str) -> int:
    """The conjugate bit means nothing to the real dtypes that gems takes."""
    device = dispatch_key_for(device_type)
    names = (device, f"Autograd{device}", f"Autocast{device}", "ADInplaceOrView", "Conjugate")
    return reduce(operator.or_, (key_set(name).raw_repr() for name in names if hasattr(DispatchKey, name)))


def impl_address(tensor: torch.Tensor) -> int:
    """Of its `TensorImpl`."""
    return tensor._cdata


def use_count(tensor: torch.Tensor) -> int:
    return tensor._use_count()  # type: ignore[attr-defined]


def version_of(tensor: torch.Tensor) -> int:
    return tensor._version


def lazy_clone(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that shares its memory with the original until one of them is written."""
    return torch._lazy_clone(tensor)


def storage_id(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def is_gpu_lost_to_a_fork() -> bool:
    return bool(torch.cuda._is_in_bad_fork())


def keep_busy(device_module: Any, cycles: int) -> None:
    """Queues a kernel that only spins, if the device has one."""
    if hasattr(device_module, "_sleep"):
        device_module._sleep(cycles)


def unregister(library: torch.library.Library) -> None:
    library._destroy()


def forget_dispatch(overload: Overload) -> None:
    """Must follow the removal of a kernel.

    torch's Python dispatcher, which tracing uses, remembers the key at which it found the kernel, and would
    call a null pointer there.
    """
    overload._dispatch_cache.clear()


def hide_from_dynamo(code: CodeType) -> None:
    """Dynamo would otherwise trace an override that eager code between two graphs reaches."""
    _frames.set_code_exec_strategy(code, _skip_recursively())


@cache
def _skip_recursively() -> Any:
    return _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP)


class _Deferred:
    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].function()


def with_numbers_as_tensors(function: Callable[[], Any]) -> Any:
    """Calls `function` while torch takes a Python number for a tensor, as it does in `x + 2`.

    The switch has no binding, but is on for as long as a call of `add` lasts.
    """
    with _C._EnableTorchFunction():
        return torch.ops.aten.add.Tensor(_Deferred(function), 0)


def takes_numbers_as_tensors(overload: Overload) -> bool:
    return bool(_C._should_allow_numbers_as_tensors(overload.overloadpacket.__name__))


def call_with_numbers(overload: Overload, args: Any, kwargs: Any) -> Any:
    """Calls an overload that would refuse a Python number in a tensor's place."""
    return with_numbers_as_tensors(lambda: _C._dispatch_call_boxed(overload._handle, *args, **kwargs))


def convolution_format(x: torch.Tensor, weight: torch.Tensor, *options: Any) -> torch.memory_format:
    """That of the stock kernel's results. `options` are those of `convolution`, from the stride on."""
    backend = _C._select_conv_backend(x, weight, None, *options, None)
    return _C._conv_determine_backend_memory_format(x, weight, backend)


# Readers of torch's settings, for `guard_setting`.


def is_mkldnn_enabled() -> bool:
    return _C._get_mkldnn_enabled()


def is_nnpack_enabled() -> bool:
    return _C._get_nnpack_enabled()


def is_cudnn_enabled() -> bool:
    return _C._get_cudnn_enabled()


def cublas_allows_tf32() -> bool:
    return _C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


def cudnn_allows_tf32() -> bool:
    """In convolutions."""
    return _C._get_fp32_precision_getter("cuda", "conv") == "tf32"


def is_in_no_tf32_guard() -> bool:
    """Whether this thread has suspended cuBLAS's TF32, as torch's `linalg` ops and their gradients do."""
    return _should_disable_tf32()()


@cache
def _should_disable_tf32() -> Callable[[], bool]:
    """`at::NoTF32Guard::should_disable_tf32`, which has no Python binding."""
    address = libraries.torch_cpu().address("_ZN2at11NoTF32Guard19should_disable_tf32Ev")
    function: Any = libraries.ffi.cast("bool (*)(void)", address)
    return function
