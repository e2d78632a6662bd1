"""Python's side of the native entry: it registers the kernel, and makes the plans that it asks for."""

import atexit
import ctypes
import itertools
import os
import warnings
from array import array
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch

from ...interop import libtorch, torch_internals
from ...interop.torch_internals import Overload
from ...meta.declining import Declined
from ...meta.symbolic import SymInt, Trace, value_of
from ...plan.builder import NeedsData
from ...plan.native import encoding, runner
from ...plan.native.encoding import NotNative, Words
from ...plan.steps import Plan, Setting
from ...runtime import libc, native
from ...runtime.interruptions import reraise_if_foreign
from ...runtime.locks import fork_safe_lock
from ...runtime.native import WORD, pack
from ..entry import make_entry, on_forgetting, set_fallback
from ..failures import plan_or_warn, require_compiler
from ..fallback import stock_fallback
from ..planning import Planning
from ..recording import Outcome, native_counts
from . import kernel, signature, tables
from .kernel import HEADER_WORDS, Entry, Need, Request

# For each entry. It bounds the memory of a program whose shapes never repeat.
_MOST_PLANS = 1024
# For each general signature. They are tried in turn, and one that has specialised a size serves little.
_MOST_SYMBOLIC_PLANS = 48

_lock = fork_safe_lock()
_versions = itertools.count(1)
_entries: dict[int, "NativeEntry"] = {}  # By the address of their `Entry`.
_libraries: set[int] = set()  # Those that hold a registration now.
_kept: list[object] = []  # What native code points into.


class _Stored(NamedTuple):
    template: int  # Its address.
    general: bytes  # The general signature of the calls that it serves.
    is_symbolic: bool


class NativeEntry:
    """For one overload on one device. Without `planning` it is a shield: see `Entry.shields`."""

    def __init__(self, overload: Overload, device_type: str, planning: Planning | None = None) -> None:
        self.overload, self.device_type, self.planning = overload, device_type, planning
        self.dispatch_key = torch_internals.dispatch_key_for(device_type)
        self.previous: Any = None
        self.python_entry: Callable[..., Any] | None = None
        self.stored: deque[_Stored] = deque()
        self.counts: Counter[tuple[bytes, bool]] = Counter()  # Of those, by their last two fields.
        parameters = []
        for argument in planning.operator.arguments if planning else ():
            assert planning
            tag, payload = signature.default_of(planning.operator, argument)
            mode = signature.mode_of(planning.operator, argument)
            parameters.append(pack(signature.Parameter, mode=mode, default_tag=tag, default_payload=payload))
        words = pack(
            Entry, version=next(_versions), previous=0, python=0, python_operator=0,
            has_alignment=device_type != "cpu", unplanned=self._outcome("no room for a plan"),
            shields=not planning, parameter_count=len(parameters), parameters=itertools.chain(*parameters),
        )  # fmt: skip
        self.struct = Entry(_in_native_memory(words))
        _entries[self.struct.address] = self

    def register(self) -> Callable[[], None]:
        """Puts the kernel in front of the one that torch has now. Returns what undoes that."""
        program = _program()
        self._follow(torch_internals.kernel_of(self.overload, self.dispatch_key))
        operator = libtorch.operator_handle(self.overload)
        route = kernel.Route(program.function(kernel.route_of)(operator.address))
        setattr(route, self.device_type, self.struct.address)
        route.definition = operator.definition

        library, name = ctypes.c_int64(), native.c_string(self.overload.name())
        where = (
            native.c_string(self.overload.namespace),
            native.c_string(self.dispatch_key),
            native.c_string("gems"),
            0,
        )
        if native.from_python(libtorch.new_library)(*where, ctypes.addressof(library)):
            raise RuntimeError(f"gems could not register {self.overload.name()}")
        _libraries.add(library.value)

        def undo() -> None:
            _unregister(library.value)
            torch_internals.forget_dispatch(self.overload)

        try:
            enter = program.address(kernel.enter_cpu if self.device_type == "cpu" else kernel.enter_cuda)
            functor = libtorch.kernel_function(self.previous).functor
            program.function(kernel.register)(library.value, name, enter, functor)
        except BaseException:  # Such as Ctrl-C: `disable` would not know of this kernel.
            undo()
            raise
        return undo

    def _follow(self, previous: Any) -> None:
        """Another package may have added or removed a kernel since the last registration."""
        if self.previous and _identity(self.previous) == _identity(previous):
            return
        _kept.append(previous)
        self.previous, self.struct.previous = previous, libtorch.kernel_function(previous).address  # type: ignore[assignment]
        if self.planning and self.python_entry:
            set_fallback(
                self.python_entry, stock_fallback(self.planning.operator, self.dispatch_key, previous)
            )

    def forget_plans(self) -> None:
        with _lock:
            self.struct.version = next(_versions)
            while self.stored:
                self._drop_oldest()

    def make_plan(self, exact: Sequence[int], general: Sequence[int]) -> int:
        """Stores a template for the call with these two signatures, and returns the call's instance.

        The first call of its kind gets an exact plan. Once the sizes are seen to vary, plans are symbolic.
        """
        assert self.planning
        kind, plan = array("q", general).tobytes(), None
        try:
            plan = plan_or_warn(self.planning, signature.read(self.planning.operator, exact, HEADER_WORDS))
            frame, planning, encode = self._encode(plan), self.planning, self._encode
            is_worth_tracing = plan.decline_reason is not None or self.counts[kind, False] > 0
        except (NeedsData, NotNative):
            self._add_python_entry()
            # Python plans for itself. Only the default rules still decide natively.
            planning = replace(self.planning, operator=replace(self.planning.operator, planner=_plan_nothing))
            encode, is_worth_tracing = self._encode_python_call, True
            frame = encode(planning.plan(signature.read(planning.operator, exact, HEADER_WORDS)))
        has_room = self.counts[kind, True] < _MOST_SYMBOLIC_PLANS
        traced = _trace(planning, exact, encode, frame) if is_worth_tracing and has_room else None
        words = _template(general, *traced) if traced else _template(exact, frame)
        with _lock:
            if len(self.stored) >= _MOST_PLANS:
                self._drop_oldest()
            stored = _Stored(_in_native_memory(words), kind, bool(traced))
            given = array("q", exact)
            instance = _program().function(tables.add_template)(stored.template, given.buffer_info()[0])
            self.stored.append(stored)
            self.counts[kind, stored.is_symbolic] += 1
        return int(instance)

    def _encode(self, plan: Plan) -> Words:
        settings = _with_current_device(plan)
        if (
            plan.decline_reason is None
            and settings[len(plan.settings) :]
            and settings[-1].value != plan.device.index
        ):
            raise NotNative  # The Python runner switches to the plan's device.
        return encoding.encode(
            replace(plan, settings=settings), self._outcome, torch_internals.result_types(self.overload)
        )

    def _encode_python_call(self, plan: Plan) -> Words:
        return encoding.encode_python_call(_with_current_device(plan))

    def _outcome(self, reason: str | None) -> int:
        name = self.planning.operator.name if self.planning else self.overload.__name__
        return native_counts.address_of(Outcome(name, reason))

    def _drop_oldest(self) -> None:
        oldest = self.stored.popleft()
        _program().function(tables.remove_template)(oldest.template)
        self.counts -= Counter([(oldest.general, oldest.is_symbolic)])

    def _add_python_entry(self) -> None:
        """As an op of gems' own with the same schema, so that torch converts the arguments and results."""
        assert self.planning
        with _lock:
            if not self.python_entry:
                fall_back = stock_fallback(self.planning.operator, self.dispatch_key, self.previous)
                entry = make_entry(self.planning, fall_back)
                schema = torch_internals.schema_of(self.overload)
                operator, function = _python_kernel(schema[schema.index("(") :], entry)
                self.struct.python_operator, self.struct.python = operator, function  # type: ignore[assignment]
                self.python_entry = entry


def _plan_nothing(*arguments: Any, **named: Any) -> None:
    pass


def _with_current_device(plan: Plan) -> list[Setting]:
    """Native code allocates and launches on the current GPU."""
    if plan.device.type == "cpu" or torch.cuda.device_count() == 1:
        return list(plan.settings)
    return [*plan.settings, Setting(libtorch.current_cuda_device, libtorch.current_cuda_device())]


def _trace(
    planning: Planning, exact: Sequence[int], encode: Callable[[Plan], Words], expected: Words
) -> tuple[Words, Trace] | None:
    """The symbolic frame. None unless it comes to the `expected` one, which was planned on real integers.

    So a planner that treats a symbolic size otherwise than an integer only costs speed.
    """
    if not planning.operator.module.startswith("gems."):  # A plug-in's planners are promised integers.
        return None
    trace = Trace()
    try:
        frame = encode(planning.plan(signature.read(planning.operator, exact, HEADER_WORDS, trace)))
    except Exception as error:
        reraise_if_foreign(error)
        return None
    return (frame, trace) if list(map(value_of, frame)) == expected else None


def _template(key: Sequence[int], frame: Words, trace: Trace | None = None) -> Words:
    sizes: dict[int, Any] = {k: word for k, word in enumerate(frame) if type(word) is SymInt} if trace else {}
    program, registers = trace.program(sizes.values()) if trace else ([], {})
    relocations = [pack(tables.Relocation, word=k, register=registers[x.register]) for k, x in sizes.items()]
    return pack(
        tables.Template, following=0, hash=0, key_length=len(key), frame_length=len(frame),
        program_length=len(program), relocation_count=len(relocations),
        words=itertools.chain(key, map(value_of, frame) if trace else frame, *program, *relocations),
    )  # fmt: skip


def _answer(address: int) -> None:
    """What native code calls with a `Request`."""
    request: Any = Request(address)
    if request.need == Need.ERROR:
        call = runner.Call(request.call)
        encoding.launch_failures[call.failed_kernel](call.status)
    entry = _entries[request.entry]
    exact, general = (_words_of(tables.Key(each)) for each in (request.exact, request.general))
    try:
        require_compiler()
    except Declined as declined:
        request.instance, request.declined = 0, entry._outcome(declined.reason)
    else:
        request.instance, request.declined = entry.make_plan(exact, general), entry.struct.unplanned


def _words_of(key: Any) -> list[int]:
    return (ctypes.c_int64 * key.length).from_address(key.words)[:]


def _in_native_memory(words: Words) -> int:
    data = array("q", words)
    if not (address := native.from_python(libc.malloc)(len(data) * WORD)):
        raise MemoryError
    return ctypes.memmove(address, data.buffer_info()[0], len(data) * WORD)


def _identity(previous: Any) -> tuple[int, int]:
    function = libtorch.kernel_function(previous)
    return function.functor, function.boxed


def _unregister(library: int) -> None:
    _libraries.remove(library)
    native.from_python(libtorch.delete_library)(library)


def _python_kernel(schema: str, function: Callable[..., Any]) -> tuple[int, int]:
    """Defines an op that calls `function`, and returns the addresses of its handle and its kernel."""
    library = _own_library()
    name = library.define(f"kernel{next(_versions)}{schema}")
    library.impl(name, function, "CPU")
    overload = getattr(getattr(torch.ops, library.ns), name).default
    _kept.append(boxed := torch_internals.kernel_of(overload, "CPU"))
    return libtorch.operator_handle(overload).address, libtorch.kernel_function(boxed).address


@cache
def _own_library() -> torch.library.Library:
    library = torch.library.Library("gems_internal", "FRAGMENT")
    # torch warns once in a process that a kernel was overridden. Outside a call from Python, as in
    # `register`, it would print that. So the warning is used up here.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        name = library.define("overridden() -> ()")
        for _ in range(2):
            library.impl(name, _plan_nothing, "CPU", allow_override=True)
    return library


@cache
def _program() -> native.Program:
    program = native.load(
        kernel.enter_cpu, kernel.enter_cuda, kernel.register, kernel.route_of, kernel.Dispatch,
        tables.initialise_tables, tables.add_template, tables.remove_template, tables.lock, tables.unlock,
        libtorch.Constants,
    )  # fmt: skip
    if not program.function(tables.initialise_tables)():
        raise OSError("gems could not set up its table of plans")
    unlock = program.function(tables.unlock)
    os.register_at_fork(before=program.function(tables.lock), after_in_parent=unlock, after_in_child=unlock)

    constants: Any = program.static(libtorch.Constants)
    constants.undefined_tensor = native.resolve(libtorch.UNDEFINED_TENSOR)
    sizes = {value: dtype.itemsize for value, dtype in signature.members_of(torch.dtype).items()}
    constants.item_sizes = _in_native_memory(array("q", bytes(sizes.get(k, 0) for k in range(256))).tolist())

    dispatch: Any = program.static(kernel.Dispatch)
    dispatch.routes = native.from_python(libc.calloc)(kernel.ROUTE_COUNT, native.sizeof(kernel.Route))
    dispatch.is_recording = native_counts.is_wanted.ctypes.data
    dispatch.callback_operator, dispatch.callback = _python_kernel("(int request) -> ()", _answer)
    torch_internals.hide_from_dynamo(_answer.__code__)

    on_forgetting.append(_forget_plans)
    atexit.register(_shut_down)
    return program


def _forget_plans() -> None:
    for entry in list(_entries.values()):
        entry.forget_plans()


def _shut_down() -> None:
    """No call may come to Python once that is gone. A daemon thread may still be inside one, though."""
    for library in list(_libraries):
        _unregister(library)
    for shared_with_native_code in (_kept, native_counts):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(shared_with_native_code))
