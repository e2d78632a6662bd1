"""Binds the operands of `inline_asm_elementwise` to registers, and runs through its statements."""

from ..ir import I1, Op, Shape, Value
from . import floats, integers
from .conversions import convert
from .instruction import Instruction
from .registers import Registers
from .syntax import TYPES, PtxError, Statement, Type, statements

_BITS_OF_CONSTRAINT = {"b": 1, "c": 8, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64}
_ORDERINGS = ("lt", "le", "gt", "ge")
# From PTX's comparisons to LLVM's.
_OF_FLOATS = {
    **{name: f"o{name}" for name in ("eq", "ne", *_ORDERINGS)},
    **{f"{name}u": f"u{name}" for name in ("eq", "ne", *_ORDERINGS)},
    "num": "ord",
    "nan": "uno",
}
_OF_SIGNED = {"eq": "eq", "ne": "ne", **{name: f"s{name}" for name in _ORDERINGS}}
_OF_UNSIGNED = {
    "eq": "eq",
    "ne": "ne",
    "lo": "ult",
    "ls": "ule",
    "hi": "ugt",
    "hs": "uge",
    **{name: f"u{name}" for name in _ORDERINGS},
}


def translate(op: Op, packs: list[list[Value]], shape: Shape, ops: list[Op]) -> list[list[Value]]:
    """Appends to `ops`. A pack is the elements of one operand, or of one result, that the assembly sees."""
    registers, culprit = Registers(op, ops, shape), "its list of constraints"
    try:
        outputs = _bind(op, packs, registers)
        for statement in statements(op.attributes["asm_string"]):
            culprit = f"`{statement.text}`"
            _execute(statement, registers)
    except PtxError as error:
        why = f"is GPU inline assembly that cannot run on a CPU: {culprit} {error}"
        raise op.unsupported(f"{why}; use tl or libdevice functions") from None
    return [[x for name, type_ in names for x in _read(registers, name, type_)] for names in outputs]


def _register_type(value: Value, pack: int) -> Type:
    """Elements of under 32 bits share registers."""
    return Type(value.element, min(max(32 // value.element.bits, 1), pack))


def _bind(op: Op, packs: list[list[Value]], registers: Registers) -> list[list[tuple[str, Type]]]:
    """Declares `$0`, `$1` and so on, and fills the inputs. Returns the registers of each result."""
    pack, inputs, outputs, first_input = op.attributes["packed_element"], [], [], 0
    for result in op.results:
        type_ = _register_type(result, pack)
        outputs.append([(f"${first_input + k}", type_) for k in range(pack // type_.lanes)])
        first_input += len(outputs[-1])
    for elements in packs:
        count = _register_type(elements[0], pack).lanes
        inputs += [registers.code.pack(elements[k : k + count]) for k in range(0, pack, count)]

    listed = op.attributes["constraints"].replace(" ", "").split(",")
    constraints = [each for each in listed if not each.startswith("~")]  # Those name what is clobbered.
    if [each.startswith("=") for each in constraints] != [True] * first_input + [False] * len(inputs):
        raise PtxError(f"needs {first_input} outputs and {len(inputs)} inputs")
    for k, constraint in enumerate(constraints):
        is_tied = k >= first_input and constraint.isdecimal() and int(constraint) < first_input
        letter = (constraints[int(constraint)] if is_tied else constraint).lstrip("=&")
        if letter not in _BITS_OF_CONSTRAINT:
            raise PtxError(f"has `{constraint}`, which is no register of PTX")
        registers.declare(f"${k}", _BITS_OF_CONSTRAINT[letter])
        if is_tied:
            registers.scopes[f"${k}"] = registers.scopes[f"${int(constraint)}"]
        # Triton insists on a result, so assembly that has none leaves a dummy unwritten.
        registers.write(f"${k}", inputs[k - first_input] if k >= first_input else registers.read("0", I1))
    return outputs


def _read(registers: Registers, name: str, type_: Type) -> list[Value]:
    return registers.code.unpack(registers.value_of(name), type_.element, type_.lanes)


def _execute(statement: Statement, registers: Registers) -> None:
    if statement.name == "{":
        registers.enter_scope()
    elif statement.name == "}":
        registers.leave_scope()
    elif statement.name != "griddepcontrol":  # On a CPU, one launch ends before the next begins.
        instruction = Instruction(statement, registers)
        _dispatch(instruction)
        if instruction.modifiers:
            raise PtxError(f"has `.{instruction.modifiers[0]}`, which gems does not translate")


def _dispatch(it: Instruction) -> None:
    if it.name == ".reg":
        for name in it.operands:
            it.registers.declare(name, it.type.bits)
    elif it.name == "mov":
        it.write(it.sources(it.type)[0])
    elif it.name == "cvt":
        it.write(convert(it))
    elif it.name == "setp":
        _set_predicates(it)
    elif it.name == "selp":
        chosen, otherwise, condition = it.sources(it.type, it.type, Type(I1))
        it.write(it.code.select(condition, chosen, otherwise))
    elif it.name in floats.ARITIES and it.type.element.is_float:
        it.write(floats.arithmetic(it))
    elif it.name in integers.INSTRUCTIONS and not it.type.element.is_float:
        it.write(integers.INSTRUCTIONS[it.name](it))
    else:
        raise PtxError("is not plain arithmetic that gems translates")


def _set_predicates(it: Instruction) -> None:
    """In `p|q`, the second is the negation of the first, or for a pair the comparison of the high halves."""
    code, type_ = it.code, it.type
    predicates = _OF_FLOATS if type_.element.is_float else _OF_SIGNED if type_.is_signed else _OF_UNSIGNED
    if not (comparison := it.take(*predicates)):
        raise PtxError("needs a comparison")
    combiner = it.take("and", "or", "xor")
    x, y, *third = it.sources(type_, type_, *[TYPES["pred"]] * bool(combiner))
    sides = [it.elements(x, type_), it.elements(y, type_)]
    if type_.element.is_float and it.take("ftz"):
        sides = [[floats.flushed(code, each) for each in side] for side in sides]
    flags = [code.compare(predicates[comparison], *pair) for pair in zip(*sides, strict=True)]
    for name, flag in zip(it.operands[0].split("|"), [*flags, code.apply("xori", flags[0], 1)], strict=False):
        it.write(code.apply(f"{combiner}i", flag, *third) if combiner else flag, name)
