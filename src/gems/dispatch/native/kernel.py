"""Native code: the boxed kernel that torch's dispatcher calls for every overload that gems has registered."""

import enum

from ...interop import libtorch
from ...interop.libtorch import IValue, KernelFunction, OperatorHandle, Stack, Tag
from ...plan.native import runner
from ...plan.native.frame import Guard, Kind
from ...plan.native.runner import Call
from ...runtime.native import (
    WORD,
    Pointer,
    Struct,
    Trailing,
    atomic_add,
    function_at,
    on_stack,
    sizeof,
    static,
)
from . import tables
from .signature import MOST_WORDS, Parameter, Writer, write_value
from .tables import Instance, Key, Thread

ROUTE_COUNT = 1 << 13  # Several times the overloads that there are.
HEADER_WORDS = 2  # Of a signature: the entry's version, and whether the signature is general.


class Entry(Struct):
    """An overload on one device, under one policy. It is never freed: another thread may be inside."""

    version: int  # Unique among all entries. A new one makes all that threads have cached obsolete.
    previous: KernelFunction  # The kernel that torch had before.
    python: KernelFunction  # The Python entry, once a plan has needed it, and its own overload.
    python_operator: OperatorHandle
    has_alignment: int
    unplanned: int  # The outcome of a call for which there was no room.
    # It only passes calls on, and has gems pass on all that the stock kernel calls in turn.
    shields: int
    parameter_count: int
    parameters: Trailing[Parameter]


class Route(Struct):
    """An overload's entries. One kernel function serves all overloads, so it looks them up.

    A kernel's functor could hold the entry. But torch swaps a kernel's function and functor one after the
    other, while other threads may be reading them.
    """

    definition: int  # Null in an unused place.
    cpu: Entry
    cuda: Entry


class Need(enum.IntEnum):
    PLAN = 0
    ERROR = 1  # For a failed launch.


class Request(Struct):
    """What native code asks of Python."""

    need: int
    call: Call  # For an error.
    entry: Entry  # For a plan, with the call's two signatures.
    exact: Key
    general: Key
    instance: Instance  # Python's answer. Null if no plan can be made just now.
    declined: int  # The outcome in that case.


class Dispatch(Struct):
    routes: Pointer[Route]  # A hash table with linear probing.
    is_recording: Pointer[int]
    # An op of gems' own that takes the address of a `Request`. Through it torch takes the GIL, and turns
    # a Python exception into a C++ one and back.
    callback: KernelFunction
    callback_operator: OperatorHandle


def route_of(operator: OperatorHandle) -> Route:
    routes, place = static(Dispatch).routes, operator.definition >> 4
    while True:
        route = routes[place & ROUTE_COUNT - 1]
        if route.definition == operator.definition or not route.definition:
            return route
        place += 1


def enter_cpu(functor: int, operator: OperatorHandle, key_set: int, stack: Stack) -> None:
    _enter(route_of(operator).cpu, operator, key_set, stack)


def enter_cuda(functor: int, operator: OperatorHandle, key_set: int, stack: Stack) -> None:
    _enter(route_of(operator).cuda, operator, key_set, stack)


def _enter(entry: Entry, operator: OperatorHandle, key_set: int, stack: Stack) -> None:
    thread = tables.this_thread()
    if not thread or thread.is_shielded:
        _call(entry.previous, operator, key_set, stack)
        return
    if entry.shields:
        _call_shielded(thread, entry.previous, operator, key_set, stack)
        return
    call = on_stack(Call, 1)[0]
    call.stack, call.arguments = stack, Pointer[IValue](stack.end - entry.parameter_count * sizeof(IValue))
    verdict = _serve(entry, thread, call)
    if verdict == runner.NEEDS_PYTHON:
        _call(entry.python, entry.python_operator, key_set, stack)
    elif verdict == runner.LAUNCH_FAILED:
        request = on_stack(Request, 1)[0]
        request.need, request.call = Need.ERROR, call
        _ask_python(request)
    elif verdict != runner.SERVED:
        _count(verdict)
        _call(entry.previous, operator, key_set, stack)


def _serve(entry: Entry, thread: Thread, call: Call) -> int:
    """Returns what `runner.run` does."""
    key = on_stack(Key, 1)[0]
    if not _write_signature(key, thread.signature, entry, call, False):
        return entry.unplanned
    instance = tables.find_cached(thread, key)
    if not instance:
        general = on_stack(Key, 1)[0]
        _write_signature(general, Pointer[int](key.words.address + key.length * WORD), entry, call, True)
        instance = tables.instantiate(key, general)
        if not instance:
            request = on_stack(Request, 1)[0]
            request.need, request.entry, request.exact, request.general = Need.PLAN, entry, key, general
            _ask_python(request)
            instance = request.instance
            if not instance:
                return request.declined
        tables.add_to_cache(thread, instance)
    step = runner.first_step(tables.frame_of(instance))
    return Guard(step.address).declined if step.kind == Kind.DECLINE else _run(instance, call)


def _run(instance: Instance, call: Call) -> int:
    frame, instance.is_running = tables.frame_of(instance), True
    try:
        verdict = runner.run(frame, call)
        if verdict == runner.SERVED:
            _count(frame.served)
        return verdict
    finally:
        tables.finish_with(instance)


def _write_signature(key: Key, words: Pointer[int], entry: Entry, call: Call, is_general: bool) -> bool:
    """False if it is too long."""
    out = on_stack(Writer, 1)[0]
    words[0], words[1] = entry.version, is_general
    out.words, out.length = words, HEADER_WORDS
    out.size_mask, out.has_alignment = 0 if is_general else -1, entry.has_alignment
    for k in range(entry.parameter_count):
        write_value(out, call.arguments[k], entry.parameters[k])
    if out.length > MOST_WORDS:
        return False
    key.words, key.length, key.hash = words, out.length, tables.hash_of(words, out.length)
    return True


def _count(outcome: int) -> None:
    if static(Dispatch).is_recording[0]:
        atomic_add(Pointer[int](outcome)[0], 1)


def _call(kernel: KernelFunction, operator: OperatorHandle, key_set: int, stack: Stack) -> None:
    function_at(libtorch.boxed_kernel, kernel.boxed)(kernel.functor, operator, key_set, stack)


def _call_shielded(
    thread: Thread, kernel: KernelFunction, operator: OperatorHandle, key_set: int, stack: Stack
) -> None:
    thread.is_shielded = True
    try:
        _call(kernel, operator, key_set, stack)
    finally:
        thread.is_shielded = False


def _ask_python(request: Request) -> None:
    stack, argument = on_stack(Stack, 1)[0], on_stack(IValue, 1)[0]
    argument.payload, argument.tag = request.address, Tag.INT
    # The op pops its argument and pushes nothing, so torch never frees or grows this vector.
    stack.begin, stack.end = argument.address, argument.address + sizeof(IValue)
    stack.end_of_capacity = stack.end
    _call(static(Dispatch).callback, static(Dispatch).callback_operator, 0, stack)


def register(library: int, name: int, function: int, functor: int) -> None:
    """The functor is the previous kernel's, so that only one word of torch's table changes meaning."""
    kernel, cpp_function = on_stack(KernelFunction, 1)[0], on_stack(int, libtorch.CPP_FUNCTION_BYTES // WORD)
    schema = on_stack(int, 1)
    kernel.functor, kernel.boxed = functor, function
    kernel.unboxed, kernel.unboxed_with_symints, kernel.tokens, schema[0] = 0, 0, 0, 0
    if functor:
        libtorch.retain(functor)
    libtorch.make_cpp_function(cpp_function.address, kernel.address, 0, False, schema.address)
    libtorch.library_impl(library, name, cpp_function.address, False)
    libtorch.destroy_cpp_function(cpp_function.address)
