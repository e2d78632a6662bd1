"""Encodes a plan as a frame. Where the plan has symbolic sizes, some of the words are symbolic too."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from ...backends.launching import FLOAT_FORMATS, PackedCall, Value, word_of
from ...interop import libtorch
from ...interop.libtorch import Tag
from ...meta.array import ArgumentRef, Array, Buffer
from ...runtime import native
from ...runtime.native import WORD, pack
from .. import steps, values
from ..steps import Plan
from . import frame
from .frame import NO_ITEM, Conversion, Kind, Source
from .runner import read_setting

Words = list[int]
Outcomes = Callable[[str | None], int]  # Gives the outcome for a reason to decline, or for None.

# For a launch's first word, which identifies its kernel: what raises the error for a status.
launch_failures: dict[int, Callable[[int], NoReturn]] = {}

_READABLE_DTYPES = {getattr(torch, member.name.lower()) for member in libtorch.DType}


class NotNative(Exception):
    """The plan has a part that only the Python runner can take."""


def encode(plan: Plan, outcome_of: Outcomes, result_types: Sequence[str]) -> Words:
    """`result_types` are the schema's, such as `Tensor` or `Optional[Tensor]`."""
    encoder = _Encoder(plan, outcome_of)
    if plan.decline_reason is not None:
        encoder.add(Kind.DECLINE, frame.Guard, declined=outcome_of(plan.decline_reason))
    else:
        encoder.encode_all(result_types)
    return _framed(plan.settings, outcome_of(None), encoder.slot_count, encoder.words)


def encode_python_call(settings: Sequence[steps.Setting]) -> Words:
    """A frame that leaves the call to the Python entry, while these settings hold."""
    known = [each for each in settings if each.read in libtorch.SETTINGS]
    return _framed(known, 0, 0, pack(frame.Step, kind=Kind.RUN_IN_PYTHON, size=0))


def _framed(settings: Sequence[steps.Setting], served: int, slot_count: int, step_words: Words) -> Words:
    checks = [word for setting in settings for word in _setting_check(setting)]
    header = pack(
        frame.Frame, served=served, slot_count=slot_count, setting_count=len(settings), settings=checks
    )
    return header + step_words


def _setting_check(setting: steps.Setting) -> Words:
    try:
        reader = libtorch.SETTINGS[setting.read]
        function, arguments = native.resolve(reader.symbol), reader.arguments
    except LookupError:
        raise NotNative from None
    context = native.from_python(libtorch.global_context)() if reader.of_context else 0
    mask = (1 << reader.bits) - 1
    expected = native.from_python(read_setting, function)(context, *arguments) & mask
    if setting.read() != setting.value:  # Another thread has just changed it.
        raise NotNative
    return pack(
        frame.SettingCheck, function=function, context=context, first=arguments[0], second=arguments[1],
        mask=mask, expected=expected,
    )  # fmt: skip


class _Encoder:
    def __init__(self, plan: Plan, outcome_of: Outcomes) -> None:
        self.plan, self.outcome_of = plan, outcome_of
        self.words: Words = []
        self.slot_count = 0
        self.addresses: dict[Buffer, tuple[int, int]] = {}  # A slot, and the bytes to add to it.
        self.numbers: dict[Any, int] = {}  # The slots of the numbers that earlier steps have worked out.
        self.result_dtypes = {
            array.buffer: array.dtype for array in _as_tuple(plan.result) if isinstance(array, Array)
        }

    def add(self, kind: Kind, step: type, /, **fields: Any) -> None:
        words = pack(step, kind=kind, size=0, **fields)
        words[1] = len(words) * WORD
        self.words += words

    def encode_all(self, result_types: Sequence[str]) -> None:
        for guard in self.plan.guards:
            if not isinstance(guard, steps.HasMemory | steps.Disjoint | steps.AllDisjoint):
                self._guard(guard)
        self._read_addresses()
        for guard in self.plan.guards:
            if isinstance(guard, steps.Disjoint | steps.AllDisjoint):
                self._guard(guard)
        for step in self.plan.steps:  # Reading a number can fail, so it comes before any step.
            if isinstance(step, steps.Launch):
                for value in step.executable.values:
                    if isinstance(value.source, values.Deferred):
                        self._number(value.source)
        for step in self.plan.steps:
            self._step(step)
        results = _as_tuple(self.plan.result) if result_types else ()
        words = [word for pair in zip(results, result_types, strict=True) for word in self._result(*pair)]
        self.add(Kind.RETURN, frame.Return, count=len(results), results=words)

    def _new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def _own_slot(self, buffer: Buffer) -> int:
        self.addresses[buffer] = self._new_slot(), 0
        return self.addresses[buffer][0]

    def _read_addresses(self) -> None:
        if_missing = {
            buffer: self.outcome_of(guard.reason)
            for guard in self.plan.guards
            if isinstance(guard, steps.HasMemory)
            for buffer in guard.buffers
        }
        for buffer in self.plan.addressed:
            self.add(
                Kind.READ_ADDRESS, frame.ReadAddress, **_argument(buffer.origin, if_missing.get(buffer, 0)),
                slot=self._own_slot(buffer), declined_for_checks=self.outcome_of("copy-on-write storage"),
            )  # fmt: skip

    def _guard(self, guard: steps.Guard) -> None:
        declined, layouts = self.outcome_of(guard.reason), self.plan.layouts
        match guard:
            case steps.InRange():
                self._check_range(guard, declined)
            case steps.StorageSize():
                argument = _argument(guard.buffer.origin, declined)
                self.add(Kind.CHECK_STORAGE_SIZE, frame.CheckStorageSize, **argument, bytes=guard.size)
            case steps.Distinct():
                other = _argument(guard.second.origin)
                self.add(
                    Kind.CHECK_DISTINCT, frame.CheckDistinct, **_argument(guard.first.origin, declined),
                    other_position=other["position"], other_item=other["item"],
                )  # fmt: skip
            case steps.Writable():
                for buffer in guard.buffers:
                    self.add(Kind.CHECK_WRITABLE, frame.ArgumentStep, **_argument(buffer.origin, declined))
            case steps.Disjoint():
                self.add(
                    Kind.CHECK_DISJOINT, frame.CheckDisjoint, declined=declined,
                    written=self.addresses[guard.written][0], written_bytes=layouts[guard.written].span_bytes,
                    other=self.addresses[guard.other][0], other_bytes=layouts[guard.other].span_bytes,
                    may_coincide=guard.may_coincide,
                )  # fmt: skip
            case steps.AllDisjoint():
                spans: Words = []
                for buffer in guard.buffers:
                    slot, size = self.addresses[buffer][0], layouts[buffer].span_bytes
                    spans += pack(
                        frame.Span, start=0, slot=slot, bytes=size, is_written=buffer in guard.written
                    )
                count = len(guard.buffers)
                self.add(
                    Kind.CHECK_ALL_DISJOINT,
                    frame.CheckAllDisjoint,
                    declined=declined,
                    count=count,
                    spans=spans,
                )
            case _:
                raise NotNative

    def _check_range(self, guard: steps.InRange, declined: int) -> None:
        has_float_bounds = type(guard.greatest) is float
        is_float = has_float_bounds or _kind_of(guard.value) is float
        least, greatest = guard.least, guard.greatest
        if is_float:  # The nearest double to int64's largest value lies above it.
            inside = math.nextafter(greatest, 0) if float(greatest) > greatest else greatest
            least, greatest = word_of(Value("fp64", least)), word_of(Value("fp64", inside))
        self.add(
            Kind.CHECK_RANGE, frame.CheckRange, declined=declined,
            slot=self._float(guard.value) if is_float else self._number(guard.value), is_float=is_float,
            least=least, greatest=greatest, allows_non_finite=has_float_bounds,
        )  # fmt: skip

    def _step(self, step: steps.Step) -> None:
        match step:
            case steps.Allocate(buffer):
                whole = self.plan.layouts[buffer]
                device = torch.device("cpu") if buffer.is_on_host else self.plan.device
                self.add(
                    Kind.ALLOCATE, frame.Allocate, slot=self._own_slot(buffer),
                    function=native.resolve(libtorch.EMPTY_STRIDED[device.type]),
                    # Kernels see only addresses, so a result that is a bitcast gets its dtype at once.
                    dtype=libtorch.enum_value(self.result_dtypes.get(buffer, whole.dtype)),
                    options=libtorch.allocation_options(device),
                    host_bytes=whole.span_bytes if device.type == "cpu" else 0, **_layout(whole),
                )  # fmt: skip
            case steps.Alias(buffer, target):
                self.addresses[buffer] = self._address(target)
            case steps.Resize(buffer):
                whole, argument = self.plan.layouts[buffer], _argument(buffer.origin)
                slot = self._own_slot(buffer)
                self.add(Kind.RESIZE, frame.Resize, **argument, slot=slot, span=whole.span, **_layout(whole))
            case steps.Launch(executable=PackedCall() as call):
                self._launch(call)
            case steps.DrawSeed(buffer, generator):
                argument = _argument(generator.reference if generator else ArgumentRef(NO_ITEM))
                self.add(Kind.DRAW_SEED, frame.DrawSeed, **argument, slot=self.addresses[buffer][0])
            case steps.BumpVersion(buffers):
                for buffer in buffers:
                    self.add(Kind.BUMP_VERSION, frame.ArgumentStep, **_argument(buffer.origin))
            case steps.Free(buffer):
                self.add(Kind.FREE, frame.Free, slot=self.addresses[buffer][0])
            case _:
                raise NotNative

    def _launch(self, call: PackedCall) -> None:
        launch_failures.setdefault(call.header[0], call.fail)
        block, patches = list(call.header), []
        for value in call.values:
            if place := self._place_of(value):
                patches.append(pack(frame.Patch, word=len(block), slot=place[0], offset=place[1]))
                block.append(0)
            else:
                block.append(word_of(value))
        self.add(
            Kind.LAUNCH, frame.Launch, declined=self.outcome_of("invalid value") if call.can_assert else 0,
            function=call.function, patch_count=len(patches), patches=[*sum(patches, []), *block],  # noqa: RUF017
        )  # fmt: skip

    def _place_of(self, value: Value) -> tuple[int, int] | None:
        """The slot and the offset that give a value in each run; None if the frame can hold it."""
        source, is_float = value.source, value.type in FLOAT_FORMATS
        if isinstance(source, Array):
            return self._address(source)
        # An integer for a float may be a symbolic size, so each run converts it.
        if not (isinstance(source, values.Deferred) or (is_float and isinstance(source, int))):
            return None
        slot = self._float(source) if is_float else self._number(source)
        return self._converted(slot, Conversion.FLOAT_TO_FLOAT32) if value.type == "fp32" else slot, 0

    def _address(self, array: Array) -> tuple[int, int]:
        assert array.buffer
        slot, offset = self.addresses[array.buffer]
        return slot, offset + array.offset * array.dtype.itemsize

    def _number(self, number: Any) -> int:
        """The slot that holds it: as an integer, or as a double if that is its kind."""
        if isinstance(number, values.Deferred) and number in self.numbers:
            return self.numbers[number]
        match number:
            case values.Converted(source, kind):
                is_float = _kind_of(source) is float
                to_bool = Conversion.FLOAT_TO_BOOL if is_float else Conversion.INT_TO_BOOL
                slot = self._converted(
                    self._number(source), to_bool if kind is bool else Conversion.FLOAT_TO_INT
                )
            case values.Argument(reference):
                slot = self._read_number(reference)
            case values.Item(array) if self._can_read(array):
                slot = self._read_number(array.buffer and array.buffer.origin)
            case values.Deferred():
                raise NotNative
            case _:
                self.add(Kind.SET_NUMBER, frame.SetNumber, slot=(slot := self._new_slot()), value=number)
                return slot
        self.numbers[number] = slot
        return slot

    def _can_read(self, array: Array) -> bool:
        assert array.buffer
        is_on_host = array.buffer.is_on_host or self.plan.device.type == "cpu"
        is_unchanged = not array.offset and array.dtype == self.plan.layouts[array.buffer].dtype
        return is_on_host and is_unchanged and array.dtype in _READABLE_DTYPES

    def _read_number(self, reference: Any) -> int:
        argument = _argument(reference, self.outcome_of("freed storage"))
        self.add(Kind.READ_NUMBER, frame.ReadNumber, **argument, slot=(slot := self._new_slot()))
        return slot

    def _float(self, number: Any) -> int:
        slot = self._number(number)
        return slot if _kind_of(number) is float else self._converted(slot, Conversion.INT_TO_FLOAT)

    def _converted(self, source: int, conversion: Conversion) -> int:
        if (source, conversion) not in self.numbers:
            slot = self.numbers[source, conversion] = self._new_slot()
            self.add(Kind.CONVERT, frame.Convert, slot=slot, source=source, conversion=conversion)
        return self.numbers[source, conversion]

    def _result(self, result: Any, result_type: str) -> Words:
        source, tag, value = Source.CONSTANT, Tag.TENSOR, 0
        match result:
            case Array(buffer=Buffer(origin=ArgumentRef(position, None))):
                source, value = Source.ARGUMENT, position
            case Array(buffer=Buffer(origin=None) as buffer):
                source, value, whole = Source.SLOT, self.addresses[buffer][0], self.plan.layouts[buffer]
                if (whole.shape, whole.strides, 0) != (result.shape, result.strides, result.offset):
                    self.add(Kind.VIEW, frame.View, slot=value, offset=result.offset, **_layout(result))
            case None if result_type == "Tensor":
                value = native.resolve(libtorch.UNDEFINED_TENSOR)
            case bool() | int() if result_type in ("bool", "int", "SymInt"):
                tag, value = Tag.BOOL if result_type == "bool" else Tag.INT, result
            case _:
                raise NotNative
        return pack(frame.Result, source=source, tag=tag, value=value)


def _kind_of(number: Any) -> type:
    if isinstance(number, values.Computed | steps.HostCall):
        raise NotNative
    return number.kind if isinstance(number, values.Deferred) else int  # type: ignore[attr-defined]


def _argument(origin: Any, declined: int = 0) -> dict[str, int]:
    """The fields of an `ArgumentStep`."""
    if not isinstance(origin, ArgumentRef):  # A table, which Python keeps alive for its plan.
        raise NotNative
    return {
        "declined": declined,
        "position": origin.position,
        "item": NO_ITEM if origin.item is None else origin.item,
    }


def _layout(array: Array) -> dict[str, Any]:
    return {"rank": array.ndim, "layout": [*array.shape, *array.strides]}


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)
