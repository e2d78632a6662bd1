"""Native code that runs a frame on a boxed call's arguments. plan/python_runner.py is its reference."""

import math

from ...backends.cpu.memory import ALWAYS_FRESH, advise_huge_pages
from ...interop import libtorch
from ...interop.libtorch import DType, IValue, ListImpl, OptionalWord, Stack, Tag, TensorImpl
from ...runtime import libc
from ...runtime.native import (
    WORD,
    Pointer,
    Struct,
    address_of,
    extern,
    f32,
    float32_bits,
    float_bits,
    float_from_bits,
    function_at,
    i8,
    i16,
    i32,
    on_stack,
    sizeof,
    u8,
)
from . import frame as steps
from .frame import NO_ITEM, Conversion, Frame, Kind, SettingCheck, Source, Span, Step

# What `run` returns, if not the outcome of a declined call. Only a served call has changed the stack.
SERVED, NEEDS_PYTHON, LAUNCH_FAILED = 0, -1, -2


class Call(Struct):
    stack: Stack
    arguments: Pointer[IValue]  # They end where the stack does.
    values: Pointer[int]  # By slot.
    tensors: Pointer[int]
    failed_kernel: int  # After LAUNCH_FAILED: the first word of the launch's block, and the status.
    status: int


@extern()
def read_setting(context: int, first: int, second: int) -> int: ...


@extern()
def _launch_block(block: int) -> int: ...


def settings_hold(frame: Frame) -> bool:
    for k in range(frame.setting_count):
        check = frame.settings[k]
        value = function_at(read_setting, check.function)(check.context, check.first, check.second)
        if value & check.mask != check.expected:
            return False
    return True


def first_step(frame: Frame) -> Step:
    return Step(frame.settings.address + frame.setting_count * sizeof(SettingCheck))


def run(frame: Frame, call: Call) -> int:
    """It writes to the frame, which therefore no other run may be using."""
    call.values, call.tensors = on_stack(int, frame.slot_count), on_stack(int, frame.slot_count)
    for slot in range(frame.slot_count):
        call.tensors[slot] = 0
    try:
        step = first_step(frame)
        while step.kind < Kind.RETURN:
            verdict = _take(step, call)
            if verdict:
                return verdict
            step = Step(step.address + step.size)
        if step.kind == Kind.RETURN:
            _return(steps.Return(step.address), call)
            return SERVED
        return steps.Guard(step.address).declined if step.kind == Kind.DECLINE else NEEDS_PYTHON
    finally:
        for slot in range(frame.slot_count):
            if call.tensors[slot]:
                libtorch.release(call.tensors[slot])


def _take(step: Step, call: Call) -> int:
    """Zero if the run goes on."""
    kind, address = step.kind, step.address
    if kind == Kind.READ_ADDRESS:
        return _read_address(steps.ReadAddress(address), call)
    if kind == Kind.LAUNCH:
        return _launch(steps.Launch(address), call)
    if kind == Kind.ALLOCATE:
        _allocate(steps.Allocate(address), call)
    elif kind == Kind.READ_NUMBER:
        return _read_number(steps.ReadNumber(address), call)
    elif kind == Kind.SET_NUMBER:
        call.values[steps.SetNumber(address).slot] = steps.SetNumber(address).value
    elif kind == Kind.CONVERT:
        _convert(steps.Convert(address), call)
    elif kind == Kind.RESIZE:
        _resize(steps.Resize(address), call)
    elif kind == Kind.DRAW_SEED:
        _draw_seed(steps.DrawSeed(address), call)
    elif kind == Kind.BUMP_VERSION:
        _bump_version(steps.ArgumentStep(address), call)
    elif kind == Kind.FREE:
        _replace_tensor(call, steps.Free(address).slot, 0)
    elif kind == Kind.VIEW:
        _view(steps.View(address), call)
    elif not _holds(step, call):
        return steps.Guard(address).declined
    return 0


# Arguments.


def _argument(call: Call, position: int, item: int) -> IValue:
    value = call.arguments[position]
    return value if item == NO_ITEM else Pointer[IValue](ListImpl(value.payload).begin)[item]


def _tensor(step: steps.ArgumentStep, call: Call) -> TensorImpl:
    return TensorImpl(_argument(call, step.position, step.item).payload)


def _read_address(step: steps.ReadAddress, call: Call) -> int:
    tensor = _tensor(step, call)
    if tensor.storage and tensor.storage.checks_access:
        return step.declined_for_checks
    call.values[step.slot] = libtorch.data_of(tensor)
    return 0 if call.values[step.slot] else step.declined


def _read_number(step: steps.ReadNumber, call: Call) -> int:
    argument = _argument(call, step.position, step.item)
    number = argument.payload
    if argument.tag == Tag.BOOL:
        number &= 0xFF
    elif argument.tag == Tag.TENSOR:
        tensor = TensorImpl(argument.payload)
        if not libtorch.data_of(tensor):
            return step.declined
        number = _element(libtorch.data_of(tensor), tensor.dtype)
    call.values[step.slot] = number
    return 0


def _element(address: int, dtype: int) -> int:
    if dtype == DType.FLOAT64 or dtype == DType.INT64:
        return Pointer[int](address)[0]
    if dtype == DType.FLOAT32:
        return float_bits(Pointer[f32](address)[0])
    if dtype == DType.BFLOAT16:  # The upper half of an fp32.
        widened = on_stack(i32, 1)
        widened[0] = Pointer[i16](address)[0] << 16
        return _element(widened.address, DType.FLOAT32)
    if dtype == DType.INT32:
        return Pointer[i32](address)[0]
    if dtype == DType.INT16:
        return Pointer[i16](address)[0]
    if dtype == DType.INT8:
        return Pointer[i8](address)[0]
    return Pointer[u8](address)[0] != 0 if dtype == DType.BOOL else Pointer[u8](address)[0]


def _convert(step: steps.Convert, call: Call) -> None:
    word = call.values[step.source]
    if step.conversion == Conversion.INT_TO_FLOAT:
        word = float_bits(float(word))
    elif step.conversion == Conversion.FLOAT_TO_INT:
        word = int(float_from_bits(word))
    elif step.conversion == Conversion.INT_TO_BOOL:
        word = word != 0
    elif step.conversion == Conversion.FLOAT_TO_BOOL:
        word = float_from_bits(word) != 0.0
    else:
        word = float32_bits(float_from_bits(word))
    call.values[step.slot] = word


# Guards.


def _holds(guard: Step, call: Call) -> bool:
    kind, address = guard.kind, guard.address
    if kind == Kind.CHECK_RANGE:
        return _is_in_range(steps.CheckRange(address), call)
    if kind == Kind.CHECK_DISJOINT:
        return _are_disjoint(steps.CheckDisjoint(address), call)
    if kind == Kind.CHECK_ALL_DISJOINT:
        return _are_all_disjoint(steps.CheckAllDisjoint(address), call)
    tensor = _tensor(steps.ArgumentStep(address), call)
    if kind == Kind.CHECK_STORAGE_SIZE:
        return tensor.storage.address != 0 and tensor.storage.size == steps.CheckStorageSize(address).bytes
    if kind == Kind.CHECK_DISTINCT:
        distinct = steps.CheckDistinct(address)
        return tensor.address != _argument(call, distinct.other_position, distinct.other_item).payload
    return tensor.version_counter != 0 or libtorch.is_inference_mode_enabled() != 0


def _is_in_range(check: steps.CheckRange, call: Call) -> bool:
    word = call.values[check.slot]
    if not check.is_float:
        return check.least <= word <= check.greatest
    value = float_from_bits(word)
    if check.allows_non_finite and not abs(value) < math.inf:
        return True
    return float_from_bits(check.least) <= value <= float_from_bits(check.greatest)


def _are_disjoint(check: steps.CheckDisjoint, call: Call) -> bool:
    gap = call.values[check.other] - call.values[check.written]
    return not -check.other_bytes < gap < check.written_bytes or (gap == 0 and check.may_coincide != 0)


def _by_start(first: Span, second: Span) -> i32:
    return (first.start > second.start) - (first.start < second.start)


def _are_all_disjoint(check: steps.CheckAllDisjoint, call: Call) -> bool:
    for k in range(check.count):
        check.spans[k].start = call.values[check.spans[k].slot]
    libc.qsort(check.spans.address, check.count, sizeof(Span), address_of(_by_start))
    end_of_any, end_of_written = 0, 0
    for k in range(check.count):
        span = check.spans[k]
        if span.start < (end_of_any if span.is_written else end_of_written):
            return False
        end_of_any = max(end_of_any, span.start + span.bytes)
        if span.is_written:
            end_of_written = max(end_of_written, span.start + span.bytes)
    return True


# Steps.


def _allocate(step: steps.Allocate, call: Call) -> None:
    tensor, sizes = on_stack(int, 1), step.layout.address
    function_at(libtorch.empty_strided, step.function)(
        tensor.address, sizes, step.rank, sizes + step.rank * WORD, step.rank, step.dtype, step.options
    )
    call.tensors[step.slot], call.values[step.slot] = tensor[0], TensorImpl(tensor[0]).storage.data
    if step.host_bytes >= ALWAYS_FRESH:
        advise_huge_pages(call.values[step.slot], step.host_bytes)


def _resize(step: steps.Resize, call: Call) -> None:
    # An `IValue` that holds a tensor starts with a `Tensor`.
    tensor, sizes = _argument(call, step.position, step.item), step.layout.address
    no_offset = on_stack(OptionalWord, 1)[0]
    no_offset.has_value = False
    libtorch.resize_(tensor.address, address_of(step.span), 1, 0)
    libtorch.as_strided_(
        tensor.address, sizes, step.rank, sizes + step.rank * WORD, step.rank, no_offset.address
    )
    call.values[step.slot] = libtorch.data_of(TensorImpl(tensor.payload))


def _launch(step: steps.Launch, call: Call) -> int:
    block = Pointer[int](step.patches.address + step.patch_count * sizeof(steps.Patch))
    for k in range(step.patch_count):
        patch = step.patches[k]
        block[patch.word] = call.values[patch.slot] + patch.offset
    status = function_at(_launch_block, step.function)(block.address)
    if not status:
        return 0
    if status > 0 and step.declined:
        return step.declined
    call.failed_kernel, call.status = block[0], status
    return LAUNCH_FAILED


def _draw_seed(step: steps.DrawSeed, call: Call) -> None:
    generator = on_stack(OptionalWord, 1)[0]
    generator.value, generator.has_value = 0, step.position != NO_ITEM
    if generator.has_value:
        generator.value = _argument(call, step.position, step.item).payload
        libtorch.retain(generator.value)
    try:
        libtorch.random_(address_of(call.tensors[step.slot]), generator.address)
    finally:
        libtorch.release(generator.value)


def _bump_version(step: steps.ArgumentStep, call: Call) -> None:
    if _tensor(step, call).version_counter:
        libtorch.bump_version(_argument(call, step.position, step.item).address)


def _replace_tensor(call: Call, slot: int, tensor: int) -> None:
    old, call.tensors[slot] = call.tensors[slot], tensor
    libtorch.release(old)


def _view(step: steps.View, call: Call) -> None:
    view, whole, sizes = on_stack(int, 1), address_of(call.tensors[step.slot]), step.layout.address
    libtorch.reinterpret(
        view.address, whole, sizes, step.rank, sizes + step.rank * WORD, step.rank, step.offset
    )
    _replace_tensor(call, step.slot, view[0])


def _return(step: steps.Return, call: Call) -> None:
    """Replaces the arguments by the results."""
    _reserve(call, step.count)
    payloads = on_stack(int, step.count)
    for k in range(step.count):
        result = step.results[k]
        payloads[k] = result.value
        if result.source == Source.SLOT:
            payloads[k], call.tensors[result.value] = call.tensors[result.value], 0
        elif result.source == Source.ARGUMENT:
            payloads[k], call.arguments[result.value].tag = call.arguments[result.value].payload, Tag.NONE
    for k in range((call.stack.end - call.arguments.address) // sizeof(IValue)):
        if 1 << call.arguments[k].tag & _COUNTED_TAGS:
            libtorch.release(call.arguments[k].payload)
    for k in range(step.count):
        call.arguments[k].payload, call.arguments[k].tag = payloads[k], step.results[k].tag
    call.stack.end = call.arguments.address + step.count * sizeof(IValue)


# Of the values that a served call can have, those that hold a reference.
_COUNTED_TAGS = sum(1 << tag for tag in (Tag.TENSOR, Tag.STRING, Tag.LIST, Tag.GENERATOR))


def _reserve(call: Call, results: int) -> None:
    """Grows the stack as `std::vector` would, for an op with more results than arguments."""
    stack = call.stack
    below, used = call.arguments.address - stack.begin, stack.end - stack.begin
    needed = below + results * sizeof(IValue)
    if stack.begin + needed > stack.end_of_capacity:
        grown = libtorch.operator_new(needed)
        libc.memcpy(grown, stack.begin, used)
        libtorch.operator_delete(stack.begin)
        stack.begin, stack.end, stack.end_of_capacity = grown, grown + used, grown + needed
        call.arguments = Pointer[IValue](grown + below)
