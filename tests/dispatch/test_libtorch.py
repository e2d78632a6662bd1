"""What interop/libtorch.py assumes, against the installed torch's own headers."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from gems.interop import libtorch
from gems.interop.libtorch import DType, Tag
from gems.runtime import native

COMPILER = shutil.which("g++") or shutil.which("clang++")

TAGS = "None Tensor Double ComplexDouble Int Bool String GenericList Device Generator".split()
DTYPES = "Byte Char Short Int Long Float Double Bool BFloat16".split()
SIZES = "sizes_and_strides_"

# For each of gems' structs, the C++ class, and the member that each field stands for or lies in.
MEMBERS = {
    libtorch.IValue: ("c10::IValue", {"payload": "payload", "tag": "tag"}),
    libtorch.Stack: (
        "torch::jit::Stack",
        {
            "begin": "_M_impl._M_start",
            "end": "_M_impl._M_finish",
            "end_of_capacity": "_M_impl._M_end_of_storage",
        },
    ),
    libtorch.Object: ("c10::intrusive_ptr_target", {"counts": "combined_refcount_"}),
    libtorch.ListImpl: (
        "c10::detail::ListImpl",
        {"begin": "list._M_impl._M_start", "end": "list._M_impl._M_finish"},
    ),
    libtorch.ConstantString: (
        "c10::ivalue::ConstantString",
        {"characters": "str_._M_dataplus._M_p", "length": "str_._M_string_length"},
    ),
    libtorch.StorageImpl: (
        "c10::StorageImpl",
        {
            "data": "data_ptr_.ptr_.data_",
            "size": "size_bytes_",
            "checks_access": "has_mutable_data_ptr_check_",
        },
    ),
    libtorch.TensorImpl: (
        "c10::TensorImpl",
        {
            "storage": "storage_",
            "version_counter": "version_counter_",
            "rank": f"{SIZES}.size_",
            "inline_sizes": f"{SIZES}.inlineStorage_",
            "storage_offset": "storage_offset_",
            "dtype": "data_type_",
            "device": "device_opt_",
            "key_set": "key_set_",
            "flags": (
                "device_opt_",
                3,
            ),  # Bit fields have no offset. They follow the three bytes of the device.
        },
    ),
    libtorch.OptionalWord: (
        "std::optional<at::Generator>",
        {"value": "_M_payload._M_payload", "has_value": "_M_payload._M_engaged"},
    ),
    libtorch.KernelFunction: (
        "c10::KernelFunction",
        {
            "functor": "boxed_kernel_func_.functor_",
            "boxed": "boxed_kernel_func_.boxed_kernel_func_",
            "unboxed": "unboxed_kernel_func_",
            "unboxed_with_symints": "sym_unboxed_kernel_func_",
            "tokens": "tokens_",
        },
    ),
    libtorch.DataPtr: (
        "c10::DataPtr",
        {"data": "ptr_.data_", "deleter": "ptr_.ctx_", "context": ("ptr_.ctx_", 8), "device": "device_"},
    ),
    libtorch.OperatorHandle: ("c10::OperatorHandle", {"definition": "operatorDef_"}),
}


def claims():
    for struct, (name, members) in MEMBERS.items():
        assert members.keys() == native.fields_of(struct).keys()
        for field, member in members.items():
            member, further = member if isinstance(member, tuple) else (member, 0)
            yield f"offsetof({name}, {member}) + {further} == {native.fields_of(struct)[field].offset}"
    for struct in (libtorch.IValue, libtorch.Stack, libtorch.KernelFunction, libtorch.OptionalWord):
        yield f"sizeof({MEMBERS[struct][0]}) == {native.sizeof(struct)}"
    yield f"sizeof(std::optional<c10::SymInt>) == {native.sizeof(libtorch.OptionalWord)}"
    yield f"sizeof(torch::CppFunction) <= {libtorch.CPP_FUNCTION_BYTES}"
    yield f"C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE == {libtorch.MOST_INLINE_DIMS}"
    yield "sizeof(std::optional<c10::Device>) == 3 && offsetof(c10::Device, index_) == 1"
    yield from (f"int(c10::IValue::Tag::{name}) == {tag}" for name, tag in zip(TAGS, Tag, strict=True))
    yield from (f"int(c10::ScalarType::{name}) == {each}" for name, each in zip(DTYPES, DType, strict=True))
    yield from (f"int(c10::DeviceType::{name.upper()}) == {k}" for k, name in libtorch.DEVICE_TYPES.items())
    yield f"int(at::Float32Backend::CUDA) == {libtorch.FP32_CUDA}"
    yield f"int(at::Float32Op::CONV) == {libtorch.FP32_CONV}"
    yield f"int(at::Float32Op::MATMUL) == {libtorch.FP32_MATMUL}"
    # What is trivial to copy is passed in registers, and anything else by its address.
    for name in ("c10::SymIntArrayRef", "c10::DispatchKeySet", "std::optional<c10::impl::CppSignature>"):
        yield f"std::is_trivially_copy_constructible_v<{name}> && sizeof({name}) <= 16"
    for name in ("at::Tensor", "std::optional<c10::SymInt>", "std::optional<at::Generator>"):
        yield f"!std::is_trivially_destructible_v<{name}>"


@pytest.mark.skipif(not COMPILER, reason="needs a C++ compiler")
def test_layouts_are_those_of_the_headers():
    false_claim = "offsetof(c10::IValue, tag) == 0"
    headers = ["ATen/Context.h", "ATen/core/dispatch/Dispatcher.h", "torch/library.h"]
    source = [*(f"#include <{name}>" for name in headers)]
    source += [f'static_assert({claim}, "WRONG: {claim}");' for claim in (*claims(), false_claim)]
    include = Path(torch.__file__).parent / "include"
    command = [
        COMPILER,
        "-std=c++20",
        "-fsyntax-only",
        "-fno-access-control",
        "-w",
        f"-I{include}",
        "-xc++",
        "-",
    ]
    output = subprocess.run(command, input="\n".join(source), capture_output=True, text=True).stderr
    errors = [line for line in output.splitlines() if "error" in line]
    assert len(errors) == 1 and false_claim in errors[0], output


def test_every_struct_is_compared():
    declared = {each for name, each in vars(libtorch).items() if isinstance(each, type) and name[0] != "_"}
    structs = {each for each in declared if issubclass(each, native.Struct)}
    assert structs - {native.Struct, libtorch.Constants, libtorch.AllocatorTable} == set(MEMBERS)


def test_an_allocators_virtual_methods_are_in_the_headers_order():
    """A virtual table has no members to take offsets of. Its slots are in the order of declaration."""
    header = (Path(torch.__file__).parent / "include/c10/core/Allocator.h").read_text()
    body = re.search(r"struct C10_API Allocator \{.*?\n\};", header, re.DOTALL)[0]
    declared = re.findall(r"^ *virtual [^(]*?(~?\w+)\(", body, re.MULTILINE)
    assert declared == ["~Allocator", *list(native.fields_of(libtorch.AllocatorTable))[3:]]


def test_every_setting_has_its_function():
    for read, setting in libtorch.SETTINGS.items():
        if torch.version.cuda or read is not libtorch.current_cuda_device:
            assert native.resolve(setting.symbol)
