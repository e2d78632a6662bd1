"""The types of native memory: scalars, structs and pointers. Python code can use them too."""

from __future__ import annotations

import ctypes
import typing
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, cast

T = TypeVar("T")

WORD = 8  # Bytes.


@dataclass(frozen=True)
class Scalar:
    """How a value is stored. It is widened to 64 bits when it is loaded."""

    llvm: str
    ctype: Any
    widening: str = ""  # The LLVM instruction for that.

    @property
    def size(self) -> int:
        return ctypes.sizeof(self.ctype)

    @property
    def is_float(self) -> bool:
        return self.llvm in ("float", "double")


INTEGER, DOUBLE = Scalar("i64", ctypes.c_int64), Scalar("double", ctypes.c_double)
i8 = Annotated[int, Scalar("i8", ctypes.c_int8, "sext")]
u8 = Annotated[int, Scalar("i8", ctypes.c_uint8, "zext")]
u16 = Annotated[int, Scalar("i16", ctypes.c_uint16, "zext")]
i16 = Annotated[int, Scalar("i16", ctypes.c_int16, "sext")]
i32 = Annotated[int, Scalar("i32", ctypes.c_int32, "sext")]
f32 = Annotated[float, Scalar("float", ctypes.c_float, "fpext")]


def scalar_of(annotation: Any) -> Scalar:
    """How a field or a parameter of this type is held. A struct is held by its address."""
    if typing.get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    return DOUBLE if annotation is float else INTEGER


class Pointer(Generic[T]):
    """The address of elements that lie one after another. Only native code can index it."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __getitem__(self, index: int) -> T:
        raise NotImplementedError

    def __setitem__(self, index: int, value: T) -> None:
        raise NotImplementedError


class Trailing(Pointer[T]):
    """A struct's last field, whose elements follow it in place: C's flexible array member."""


class Field(NamedTuple):
    offset: int
    type: Any


class _Offset(int):
    pass


def at(offset: int) -> Any:
    """As a field's default: its place in a struct of which only some fields are declared."""
    return _Offset(offset)


class Struct:
    """A view of native memory. Fields are laid out as in C, after those of the base class.

    Python code reads and writes any field as a number, and a `Trailing` one as its address.
    """

    def __init__(self, address: int) -> None:
        self.address = address

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            setattr(cls, name, _Accessor(name, vars(cls).get(name)))

    def __bool__(self) -> bool:
        return bool(self.address)


class _Accessor:
    def __init__(self, name: str, offset: int | None) -> None:
        self.name, self.offset = name, offset

    def __get__(self, view: Struct | None, owner: Any) -> Any:
        if view is None:
            return self
        field = fields_of(owner)[self.name]
        if typing.get_origin(field.type) is Trailing:
            return view.address + field.offset
        return scalar_of(field.type).ctype.from_address(view.address + field.offset).value

    def __set__(self, view: Struct, value: Any) -> None:
        field = fields_of(cast(Any, type(view)))[self.name]
        scalar_of(field.type).ctype.from_address(view.address + field.offset).value = value


@cache
def fields_of(struct: Any) -> dict[str, Field]:
    fields, end = {}, 0
    for name, annotation in typing.get_type_hints(struct, include_extras=True).items():
        size, given = scalar_of(annotation).size, getattr(struct, name).offset
        offset = -(-end // size) * size if given is None else given
        fields[name], end = Field(offset, annotation), offset + size
    return fields


def is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


@cache
def size_of(annotation: Any) -> int:
    """In bytes. A struct takes whole words, and its `Trailing` field none."""
    if not is_struct(annotation):
        return scalar_of(annotation).size
    ends = (
        field.offset + (typing.get_origin(field.type) is not Trailing) * scalar_of(field.type).size
        for field in fields_of(annotation).values()
    )
    return -(-max(ends) // WORD) * WORD


def pack(struct: Any, /, **fields: Any) -> list[Any]:
    """The words of a struct whose fields are one word each. A `Trailing` field is given as its words."""
    names, trailing = _word_fields(struct)
    assert len(fields) == len(names) + bool(trailing), f"{struct.__name__} has {list(fields_of(struct))}"
    return [*(fields[name] for name in names), *(fields[trailing] if trailing else ())]


@cache
def _word_fields(struct: Any) -> tuple[list[str], str | None]:
    fields = fields_of(struct)
    assert [field.offset for field in fields.values()] == list(range(0, WORD * len(fields), WORD))
    *names, last = fields
    return (names, last) if typing.get_origin(fields[last].type) is Trailing else ([*names, last], None)
