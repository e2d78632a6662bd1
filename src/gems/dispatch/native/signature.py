"""A call's signature as 64-bit words: native code writes it, and Python reads it back to make a plan.

Each value starts with a word that has its tag in the lowest byte.

| Value | The rest of that word | Then |
|---|---|---|
| Tensor | See the shifts below | Its dispatch keys, its sizes and its strides |
| Number | Whether it is dynamic | Its bits, unless it is |
| List, string | Its length | Its items |
| Device | Its type and index | |

A *general* signature has zeros for all sizes and strides, and for the schema's plain integers. It is what
the calls that one symbolic plan can serve have in common.
"""

import enum
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch

from ...interop import libtorch, torch_internals
from ...interop.libtorch import ConstantString, IValue, ListImpl, Tag, TensorImpl
from ...meta.symbolic import Trace
from ...runtime.native import Pointer, Struct, sizeof, static
from ..arguments import Dynamic, TensorInfo, Unsupported
from ..registry import Operator

# Room for a `_foreach` op on some 16,000 matrices. A call with a longer signature goes to torch.
MOST_WORDS = 1 << 17
_DEVICE_TYPE, _CPU = 0xFF, 0  # The low byte of a tensor's device.
_PAYLOAD = 8  # The shift of what follows the tag.
_DEVICE, _IS_NUMBER, _IS_MISALIGNED, _RANK = 24, 40, 41, 48  # In a tensor's word, after its dtype.


class Mode(enum.IntEnum):
    """What a plan may assume about the numbers in an argument."""

    STATIC = 0  # Their values.
    SIZE = 1  # Their values, unless it is symbolic in them.
    DYNAMIC = 2  # Their types, and whether they are the default.


class Parameter(Struct):
    mode: int
    default_tag: int
    default_payload: int


class Writer(Struct):
    words: Pointer[int]
    length: int  # Beyond MOST_WORDS if the signature does not fit.
    size_mask: int  # All ones, or none for a general signature.
    has_alignment: int  # Whether plans depend on it, as a GPU's do.


def write_value(out: Writer, value: IValue, parameter: Parameter) -> None:
    tag, payload = value.tag, value.payload
    if tag == Tag.TENSOR and payload == static(libtorch.Constants).undefined_tensor:
        _put(out, Tag.NONE)
    elif tag == Tag.TENSOR:
        _write_tensor(out, TensorImpl(payload))
    elif tag == Tag.INT or tag == Tag.DOUBLE or tag == Tag.BOOL:
        bits = payload & 0xFF if tag == Tag.BOOL else payload
        is_default = tag == parameter.default_tag and bits == parameter.default_payload
        if parameter.mode == Mode.DYNAMIC and not is_default:
            _put(out, tag | 1 << _PAYLOAD)
        else:
            _put(out, tag)
            _put(out, bits & out.size_mask if parameter.mode == Mode.SIZE and tag == Tag.INT else bits)
    elif tag == Tag.LIST:
        items = ListImpl(payload)
        count = (items.end - items.begin) // sizeof(IValue)
        _put(out, tag | count << _PAYLOAD)
        for k in range(count):
            write_value(out, Pointer[IValue](items.begin)[k], parameter)
    elif tag == Tag.STRING:
        text = ConstantString(payload)
        _put(out, tag | text.length << _PAYLOAD)
        for k in range(text.length):
            _put(out, text.characters[k])
    else:
        _put(out, tag | (payload & 0xFFFF) << _PAYLOAD if tag == Tag.DEVICE else tag)


def _put(out: Writer, word: int) -> None:
    if out.length < MOST_WORDS:
        out.words[out.length] = word
    out.length += 1


def _write_tensor(out: Writer, tensor: TensorImpl) -> None:
    start, rank = out.length, tensor.rank
    out.length = start + 2 + 2 * rank
    if out.length > MOST_WORDS:
        return
    head = Tag.TENSOR | tensor.dtype << _PAYLOAD | tensor.device << _DEVICE | rank << _RANK
    if tensor.flags & libtorch.WRAPPED_NUMBER_FLAG:
        head |= 1 << _IS_NUMBER
        # `searchsorted` wraps its number on the GPU, where the host cannot read it. That call goes to torch.
        if tensor.device & _DEVICE_TYPE != _CPU:
            out.length = MOST_WORDS + 1
    if out.has_alignment and libtorch.data_of(tensor) & 15:
        head |= 1 << _IS_MISALIGNED
    words, sizes, strides, mask = (
        out.words,
        libtorch.sizes_of(tensor),
        libtorch.strides_of(tensor),
        out.size_mask,
    )
    words[start], words[start + 1] = head, tensor.key_set
    for dim in range(rank):
        words[start + 2 + dim], words[start + 2 + rank + dim] = sizes[dim] & mask, strides[dim] & mask


# Python's side.


def mode_of(operator: Operator, argument: torch_internals.Argument) -> Mode:
    if argument.name in operator.dynamic:
        return Mode.DYNAMIC
    return Mode.SIZE if _element_type(argument) in ("int", "SymInt") else Mode.STATIC


def default_of(operator: Operator, argument: torch_internals.Argument) -> tuple[int, int]:
    """Its tag and payload, if it is a number."""
    default = operator.defaults.get(argument.name)
    if type(default) is float:
        return Tag.DOUBLE, struct.unpack("q", struct.pack("d", default))[0]
    return (
        ({bool: Tag.BOOL, int: Tag.INT}[type(default)], default)
        if isinstance(default, int)
        else (Tag.NONE, 0)
    )


def read(operator: Operator, words: Sequence[int], start: int, trace: Trace | None = None) -> list[Any]:
    """The arguments, as `arguments.describe` gives them. With a trace, their sizes are its inputs."""
    reader = _Reader(words, start, trace)
    return [reader.value(mode_of(operator, each), _element_type(each)) for each in operator.arguments]


class _Reader:
    def __init__(self, words: Sequence[int], start: int, trace: Trace | None) -> None:
        self.words, self.trace = words, trace
        self.positions: Iterator[int] = iter(range(start, len(words)))

    def word(self) -> int:
        return self.words[next(self.positions)]

    def size(self) -> int:
        position = next(self.positions)
        return self.trace.input(position, self.words[position]) if self.trace else self.words[position]

    def value(self, mode: Mode, element_type: str) -> Any:
        head = self.word()
        tag, rest = head & 0xFF, head >> _PAYLOAD
        match tag:
            case Tag.NONE:
                return None
            case Tag.TENSOR:
                return self.tensor(head, mode)
            case Tag.INT | Tag.DOUBLE | Tag.BOOL if rest:
                return Dynamic({Tag.INT: int, Tag.DOUBLE: float, Tag.BOOL: bool}[Tag(tag)])
            case Tag.INT if element_type in _ENUMS:
                return members_of(_ENUMS[element_type])[self.word()]
            case Tag.INT:
                return self.size() if mode == Mode.SIZE else self.word()
            case Tag.DOUBLE:
                return struct.unpack("d", struct.pack("q", self.word()))[0]
            case Tag.BOOL:
                return bool(self.word())
            case Tag.LIST:
                return [self.value(mode, element_type) for _ in range(rest)]
            case Tag.STRING:
                return bytes(self.word() for _ in range(rest)).decode(errors="replace")
            case Tag.DEVICE:
                return _device(rest)
            case Tag.GENERATOR:
                return Dynamic(torch.Generator)
        return Unsupported("dtype complex" if tag == Tag.COMPLEX else "number out of range")

    def tensor(self, head: int, mode: Mode) -> Any:
        key_set, rank = self.word(), head >> _RANK
        shape, strides = ([self.size() for _ in range(rank)] for _ in range(2))
        dtype, device = (
            members_of(torch.dtype)[head >> _PAYLOAD & 0xFFFF],
            _device(head >> _DEVICE & 0xFFFF),
        )
        if reason := torch_internals.why_not_plain(key_set, device.type):
            return Unsupported(reason)
        if not head >> _IS_NUMBER & 1:
            return TensorInfo(shape, strides, dtype, device, is_aligned=not head >> _IS_MISALIGNED & 1)
        if dtype not in _NUMBER_TYPES:
            return Unsupported("dtype complex" if dtype.is_complex else "number out of range")
        return Dynamic(_NUMBER_TYPES[dtype]) if mode == Mode.DYNAMIC else Unsupported("number for a tensor")


_ENUMS = {"ScalarType": torch.dtype, "Layout": torch.layout, "MemoryFormat": torch.memory_format}
_NUMBER_TYPES = {torch.bool: bool, torch.int64: int, torch.float64: float}


@cache
def members_of(enum_type: Any) -> dict[int, Any]:
    members = (each for each in list(vars(torch).values()) if type(each) is enum_type)
    return {libtorch.enum_value(member): member for member in members}


@cache
def _device(bits: int) -> torch.device:
    """A type that no native entry serves is read as `meta`, which planners decline as foreign too."""
    device_type, index = libtorch.DEVICE_TYPES.get(bits & 0xFF, "meta"), bits >> 8 & 0xFF
    return torch.device(device_type) if index == 0xFF else torch.device(device_type, index)


def _element_type(argument: torch_internals.Argument) -> str:
    """Such as `int` for `Optional[List[int]]`."""
    return torch_internals.type_of(argument).rpartition("[")[2].rstrip("]")
