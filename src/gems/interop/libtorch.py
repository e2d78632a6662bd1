"""All that native code assumes of libtorch: its objects' layouts, and the C++ functions that it calls.

None of this is promised by torch, and a mismatch would crash. So tests/dispatch/test_libtorch.py compares
it with torch's headers, and gems uses it only once dispatch/native/trial.py has passed in a child process.

A prototype spells out the C++ calling convention: a reference is an address, an `IntArrayRef` an address
and a length, and a small `optional` one integer, which is 0 for none.
"""

import ctypes
import enum
from typing import Any, NamedTuple

import torch

from ..runtime import native
from ..runtime.native import (
    Pointer,
    Struct,
    at,
    compare_and_swap,
    extern,
    i8,
    i32,
    on_stack,
    static,
    u8,
    u16,
)
from . import torch_internals

# Boxed values.


class Tag(enum.IntEnum):
    """The kinds of `IValue` that gems takes."""

    NONE = 0
    TENSOR = 1
    DOUBLE = 3
    COMPLEX = 4
    INT = 5
    BOOL = 10
    STRING = 12
    LIST = 14
    DEVICE = 18
    GENERATOR = 26


class IValue(Struct):
    payload: int  # A number's bits, a device's type and index, or the address of an `Object`.
    tag: i32


class Stack(Struct):
    """`std::vector<IValue>`. A boxed kernel replaces the arguments at its end by the results."""

    begin: int
    end: int
    end_of_capacity: int


class Object(Struct):
    """`c10::intrusive_ptr_target`."""

    counts: int = at(8)  # The strong references are in its low half.


class ListImpl(Struct):
    begin: int = at(16)
    end: int


class ConstantString(Struct):
    characters: Pointer[u8] = at(16)
    length: int


# Tensors.


@extern("aoti_torch_get_sizes")
def _get_sizes(tensor: int, sizes: int) -> i32: ...


def _offset_of_sizes() -> int:
    """The fields before a tensor's sizes differ between releases, so torch's stable C interface is asked."""
    tensor = torch_internals.allocator("cpu")((2,), (1,), torch.float32)
    impl, sizes = ctypes.c_int64(torch_internals.impl_address(tensor)), ctypes.c_int64()
    native.from_python(_get_sizes)(ctypes.addressof(impl), ctypes.addressof(sizes))
    return sizes.value - impl.value


_SIZES = _offset_of_sizes()
MOST_INLINE_DIMS = 5
WRAPPED_NUMBER_FLAG = 1 << 7  # The tensor stands for a Python number, as in `x + 2`.


class StorageImpl(Struct):
    data: int = at(16)
    size: int = at(48)  # In bytes.
    checks_access: u8 = at(59)  # It is copy-on-write, or torch raises or warns when its data is asked for.


class TensorImpl(Struct):
    storage: StorageImpl = at(16)
    version_counter: int = at(40)  # Null in an inference tensor.
    rank: int = at(_SIZES - 8)
    # The sizes, and five words later the strides. A longer shape lies elsewhere, and this is its address.
    inline_sizes: int = at(_SIZES)
    storage_offset: int = at(_SIZES + 80)
    dtype: u16 = at(_SIZES + 96)
    device: u16 = at(_SIZES + 98)  # As in an `IValue`.
    flags: u8 = at(_SIZES + 101)
    key_set: int = at(_SIZES + 104)


class DType(enum.IntEnum):
    """Of `c10::ScalarType`, those that native code reads numbers from."""

    UINT8 = 0
    INT8 = 1
    INT16 = 2
    INT32 = 3
    INT64 = 4
    FLOAT32 = 6
    FLOAT64 = 7
    BOOL = 11
    BFLOAT16 = 15


DEVICE_TYPES = {0: "cpu", 1: "cuda"}
UNDEFINED_TENSOR = "_ZN3c1019UndefinedTensorImpl10_singletonE"  # What a null `Tensor` points at.


class Constants(Struct):
    """Python fills these in when it loads native code."""

    undefined_tensor: int
    item_sizes: Pointer[u8]  # By dtype.


def sizes_of(tensor: TensorImpl) -> Pointer[int]:
    is_inline = tensor.rank <= MOST_INLINE_DIMS
    return Pointer[int](tensor.address + _SIZES if is_inline else tensor.inline_sizes)


def strides_of(tensor: TensorImpl) -> Pointer[int]:
    return Pointer[int](sizes_of(tensor).address + 8 * max(tensor.rank, MOST_INLINE_DIMS))


def data_of(tensor: TensorImpl) -> int:
    """Null if it has no memory."""
    if not tensor.storage or not tensor.storage.data:
        return 0
    return tensor.storage.data + tensor.storage_offset * static(Constants).item_sizes[tensor.dtype]


# References. Where a Python object shares the count, torch must see it pass between 1 and 2.


@extern("_Znwm")
def operator_new(size: int) -> int: ...


@extern("_ZdlPv")
def operator_delete(address: int) -> None: ...


@extern("aoti_torch_new_tensor_handle")
def _copy_handle(original: int, copy: int) -> i32: ...


@extern("aoti_torch_delete_tensor_object")
def _delete_handle(handle: int) -> i32: ...


def retain(target: int) -> None:
    """Adds a reference to any `Object`, by having torch copy a pointer to it."""
    original, copy = on_stack(int, 1), on_stack(int, 1)
    original[0] = target
    _copy_handle(original.address, copy.address)
    operator_delete(copy[0])


def release(target: int) -> None:
    """Drops a reference to any `Object`, which may free it."""
    if not target or target == static(Constants).undefined_tensor:
        return
    counts = Object(target).counts
    if counts & 0xFFFFFFFF > 2 and compare_and_swap(Object(target).counts, counts, counts - 1):
        return
    handle = Pointer[int](operator_new(8))
    handle[0] = target
    _delete_handle(handle.address)


# The allocator of CPU tensors.


class DataPtr(Struct):
    data: int
    deleter: int
    context: int  # What the deleter gets.
    device: u16


CPU_DEVICE = 0xFF00  # Type 0, and index -1.


class AllocatorTable(Struct):
    """The virtual table of a `c10::Allocator`. An object points at `destructors`."""

    offset_to_top: int
    type_info: int
    destructors: int
    allocate: int = at(32)
    is_simple_data_ptr: int
    raw_deleter: int
    copy_data: int


@extern(returns_object=True)
def allocate_method(result: DataPtr, allocator: int, size: int) -> None: ...


@extern()
def raw_deleter_method(allocator: int) -> int: ...


@extern()
def deleter(context: int) -> None: ...


@extern("_ZN3c1015GetCPUAllocatorEv")
def cpu_allocator() -> int: ...


@extern("_ZN3c1022GetDefaultCPUAllocatorEv")
def default_cpu_allocator() -> int: ...


@extern("_ZN3c1015SetCPUAllocatorEPNS_9AllocatorEh")
def set_cpu_allocator(allocator: int, priority: int) -> None: ...


@extern("_ZN3c1022memoryProfilingEnabledEv")
def is_profiling_memory() -> u8: ...


# What plans call.


@extern(returns_object=True)
def empty_strided(
    result: int, sizes: int, rank: int, strides: int, stride_count: int, dtype: int, options: int
) -> None: ...


def allocation_options(device: torch.device) -> int:
    """On a CPU, that the memory is not pinned. On a GPU, an `optional<Device>`."""
    return 0 if device.type == "cpu" else 1 | device.index << 8 | 1 << 16


EMPTY_STRIDED = {
    "cpu": "_ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb",
    "cuda": "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeESt8optionalINS1_6DeviceEE",  # noqa: E501
}


@extern("_ZN5torch8inductor19_reinterpret_tensorERKN2at6TensorEN3c108ArrayRefIlEES7_l", returns_object=True)
def reinterpret(
    result: int, tensor: int, sizes: int, rank: int, strides: int, stride_count: int, added_offset: int
) -> None: ...


@extern("_ZN2at4_ops7resize_4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEESt8optionalINS5_12MemoryFormatEE")
def resize_(tensor: int, sizes: int, rank: int, memory_format: int) -> None: ...


@extern("_ZN2at4_ops11as_strided_4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEES8_St8optionalIS7_E")
def as_strided_(tensor: int, sizes: int, rank: int, strides: int, stride_count: int, offset: int) -> None:
    """`offset` is the address of an `OptionalWord`."""


@extern("_ZN2at4_ops7random_4callERNS_6TensorESt8optionalINS_9GeneratorEE")
def random_(tensor: int, generator: int) -> None:
    """`generator` is the address of an `OptionalWord`. The caller releases what is left in it."""


@extern("_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE")
def bump_version(tensor: int) -> None: ...


@extern("_ZN3c1013InferenceMode10is_enabledEv")
def is_inference_mode_enabled() -> u8: ...


class OptionalWord(Struct):
    """A `std::optional` of a `SymInt` or a `Generator`."""

    value: int
    has_value: u8


# Settings.


class NativeSetting(NamedTuple):
    symbol: str
    of_context: bool = False  # A method of `at::globalContext()`.
    arguments: tuple[int, int] = (0, 0)
    bits: int = 8  # Of its result.


@extern("_ZN2at13globalContextEv")
def global_context() -> int: ...


def current_cuda_device() -> int:
    return torch.cuda.current_device()


_FP32_PRECISION = "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE"
FP32_CUDA, FP32_CONV, FP32_MATMUL = 1, 1, 3

# For each function that reads a setting in Python, a C++ function whose result decides what it returns.
SETTINGS: dict[Any, NativeSetting] = {
    torch.get_default_dtype: NativeSetting("_ZN3c1031get_default_dtype_as_scalartypeEv"),
    torch.get_num_threads: NativeSetting("_ZN2at15get_num_threadsEv", bits=32),
    torch.are_deterministic_algorithms_enabled: NativeSetting(
        "_ZNK2at7Context23deterministicAlgorithmsEv", True
    ),
    torch_internals.is_mkldnn_enabled: NativeSetting("_ZNK2at7Context17userEnabledMkldnnEv", True),
    torch_internals.is_nnpack_enabled: NativeSetting("_ZNK2at7Context17userEnabledNNPACKEv", True),
    torch_internals.is_cudnn_enabled: NativeSetting("_ZNK2at7Context16userEnabledCuDNNEv", True),
    torch_internals.cublas_allows_tf32: NativeSetting(_FP32_PRECISION, True, (FP32_CUDA, FP32_MATMUL)),
    torch_internals.cudnn_allows_tf32: NativeSetting(_FP32_PRECISION, True, (FP32_CUDA, FP32_CONV)),
    torch_internals.is_in_no_tf32_guard: NativeSetting("_ZN2at11NoTF32Guard19should_disable_tf32Ev"),
    current_cuda_device: NativeSetting("_ZN3c104cuda14current_deviceEv"),
}


# The dispatcher.


class KernelFunction(Struct):
    functor: int  # An `Object`, or null.
    boxed: int
    unboxed: int
    unboxed_with_symints: int
    tokens: int


class OperatorHandle(Struct):
    definition: int  # The same in every handle of one overload.


@extern()
def boxed_kernel(functor: int, operator: OperatorHandle, key_set: int, stack: Stack) -> None: ...


CPP_FUNCTION_BYTES = 256  # More than it takes.


@extern(
    "_ZN5torch11CppFunctionC1EN3c1014KernelFunctionESt8optionalINS1_4impl12CppSignatureEE"
    "St10unique_ptrINS1_14FunctionSchemaESt14default_deleteIS8_EE"
)
def make_cpp_function(result: int, kernel: int, signature: int, has_signature: int, schema: int) -> None:
    """Takes over the kernel's reference to its functor."""


@extern("_ZN5torch11CppFunctionD1Ev")
def destroy_cpp_function(function: int) -> None: ...


@extern("_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE")
def library_impl(library: int, name: int, function: int, only_verifies: int) -> None: ...


@extern("aoti_torch_library_init_impl")
def new_library(namespace: int, key: int, file: int, line: int, result: int) -> i32: ...


@extern("aoti_torch_delete_library_object")
def delete_library(library: int) -> i32: ...


# Python's objects.


class _Wrapper(Struct):
    """One of pybind11's."""

    wrapped: int = at(16)


class _Enum(Struct):
    """A `torch.dtype`, `torch.layout` or `torch.memory_format`."""

    value: i8 = at(16)


def kernel_function(kernel: Any) -> KernelFunction:
    """Inside what `torch.library.get_kernel` returned, and valid for as long as that is."""
    return KernelFunction(_Wrapper(id(kernel)).wrapped)


def operator_handle(overload: torch_internals.Overload) -> OperatorHandle:
    return OperatorHandle(_Wrapper(id(torch_internals.handle_of(overload))).wrapped)


def enum_value(member: torch.dtype | torch.layout | torch.memory_format) -> int:
    return _Enum(id(member)).value
