"""The table of ops: what each takes and gives, and what it does beside that. No other op is compiled."""

from dataclasses import dataclass
from enum import Enum, Flag, auto

from .ir import Op, Value


class Kind(Enum):
    ELEMENTWISE = auto()
    GENERATOR = auto()  # Makes a block without reading one.
    VIEW = auto()  # Another index into its operand; no element moves.
    BUFFER_VIEW = auto()  # A view that needs its first operand in a buffer.
    BLOCK = auto()  # Takes whole blocks, and runs where it stands.
    SCALAR = auto()  # Gives a scalar that depends only on scalars and on the grid.
    ACCESS = auto()
    ATOMIC = auto()
    DEBUG = auto()
    CONTROL_FLOW = auto()
    TERMINATOR = auto()


class Effect(Flag):
    NONE = 0
    READS = auto()  # The memory behind its first operand.
    WRITES = auto()
    SYNCHRONISES = auto()  # With other programs, so no access may move past it.
    REPORTS = auto()  # Prints, or may end the program.


@dataclass(frozen=True)
class OpInfo:
    kind: Kind
    operands: str = ""  # Their names. `mask?` may be absent; `values*` stands for any number.
    results: int | None = 1  # None: any number.
    attributes: str = ""  # Those that it must have.
    regions: int = 0
    effects: Effect = Effect.NONE


_ATOMIC_READ = Effect.READS | Effect.SYNCHRONISES
_ATOMIC_WRITE = Effect.WRITES | Effect.SYNCHRONISES
_ATOMIC_UPDATE = _ATOMIC_READ | _ATOMIC_WRITE
_CHECK = "access may_race synchronises"

# Elementwise ops whose operands and result all have one type.
_UNARY = "negf absf absi precise_sqrt sqrt rsqrt exp exp2 log log2 sin cos erf floor ceil"
_BINARY = """
    addf subf mulf divf remf precise_divf approx_divf minimumf maximumf minnumf maxnumf
    addi subi muli mulhiui divsi divui remsi remui minsi maxsi minui maxui andi ori xori shli shrsi shrui
"""
ARITHMETIC = frozenset(f"{_UNARY} {_BINARY} fma clampf".split())
FLOAT_CASTS = ("extf", "truncf", "fp_to_fp")
# LLVM's names for the values of the attribute `predicate`.
INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()
FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()
TOWARD_ZERO, TO_NEAREST_EVEN = range(2)  # The values of the attribute `rounding`.
RELAXED = 1  # A value of an atomic's attribute `sem`.

_TABLE = {
    _UNARY: OpInfo(Kind.ELEMENTWISE, "x"),
    _BINARY: OpInfo(Kind.ELEMENTWISE, "x y"),
    "fma": OpInfo(Kind.ELEMENTWISE, "x y addend"),
    "clampf": OpInfo(Kind.ELEMENTWISE, "x low high", attributes="propagateNan"),
    "cmpi cmpf": OpInfo(Kind.ELEMENTWISE, "x y", attributes="predicate"),
    "select": OpInfo(Kind.ELEMENTWISE, "condition chosen otherwise"),
    "addptr": OpInfo(Kind.ELEMENTWISE, "pointer offset"),
    "extf truncf fp_to_fp sitofp uitofp fptosi fptoui": OpInfo(Kind.ELEMENTWISE, "x"),
    "extsi extui trunci bitcast int_to_ptr ptr_to_int": OpInfo(Kind.ELEMENTWISE, "x"),
    "extern_elementwise": OpInfo(Kind.ELEMENTWISE, "values*", attributes="symbol pure"),
    "map_elementwise": OpInfo(Kind.ELEMENTWISE, "values*", results=None, attributes="pack", regions=1),
    "elementwise_inline_asm": OpInfo(
        Kind.ELEMENTWISE, "values*", results=None, attributes="asm_string constraints packed_element"
    ),
    "constant": OpInfo(Kind.GENERATOR, attributes="value"),
    "poison": OpInfo(Kind.GENERATOR),
    "make_range": OpInfo(Kind.GENERATOR, attributes="start end"),
    "splat": OpInfo(Kind.GENERATOR, "scalar"),
    "expand_dims": OpInfo(Kind.VIEW, "block", attributes="axis"),
    "broadcast": OpInfo(Kind.VIEW, "block"),
    "reshape": OpInfo(Kind.BUFFER_VIEW, "block"),
    "gather": OpInfo(Kind.BUFFER_VIEW, "block indices", attributes="axis"),
    "split": OpInfo(Kind.BUFFER_VIEW, "block", results=2),
    "trans": OpInfo(Kind.BLOCK, "block", attributes="order"),
    "join cat": OpInfo(Kind.BLOCK, "first second"),
    "unsplat": OpInfo(Kind.BLOCK, "block"),
    "reduce": OpInfo(Kind.BLOCK, "values*", results=None, attributes="axis", regions=1),
    "scan": OpInfo(Kind.BLOCK, "values*", results=None, attributes="axis reverse", regions=1),
    "histogram": OpInfo(Kind.BLOCK, "block mask?"),
    # The last three come together, from passes/dot_extents.py: how much of each dimension to compute.
    "dot": OpInfo(Kind.BLOCK, "left right accumulator rows? columns? depth?"),
    # `operandSegmentSizes` says which of the scales are there.
    "dot_scaled": OpInfo(Kind.BLOCK, "left right accumulator scales*", attributes="operandSegmentSizes"),
    "get_program_id get_num_programs": OpInfo(Kind.SCALAR, attributes="axis"),
    "load": OpInfo(Kind.ACCESS, "pointer mask? other?", effects=Effect.READS),
    "store": OpInfo(Kind.ACCESS, "pointer value mask?", results=0, effects=Effect.WRITES),
    "atomic_load": OpInfo(Kind.ATOMIC, "pointer mask?", effects=_ATOMIC_READ),
    "atomic_poll": OpInfo(Kind.ATOMIC, "pointer value timeout?", effects=_ATOMIC_READ),
    "atomic_store": OpInfo(Kind.ATOMIC, "pointer value mask?", results=0, effects=_ATOMIC_WRITE),
    "atomic_cas": OpInfo(Kind.ATOMIC, "pointer expected value", effects=_ATOMIC_UPDATE),
    "atomic_rmw": OpInfo(
        Kind.ATOMIC, "pointer value mask?", attributes="atomic_rmw_op", effects=_ATOMIC_UPDATE
    ),
    "assert": OpInfo(Kind.DEBUG, "condition", results=0, attributes="message", effects=Effect.REPORTS),
    "print": OpInfo(Kind.DEBUG, "values*", results=0, attributes="prefix hex", effects=Effect.REPORTS),
    "for": OpInfo(Kind.CONTROL_FLOW, "start stop step initials*", results=None, regions=1),
    "while": OpInfo(Kind.CONTROL_FLOW, "initials*", results=None, regions=2),
    "if": OpInfo(Kind.CONTROL_FLOW, "condition", results=None, regions=2),
    "yield": OpInfo(Kind.TERMINATOR, "values*", results=0),
    "condition": OpInfo(Kind.TERMINATOR, "condition values*", results=0),
    # The rest are not TTIR's: passes make them.
    "permute": OpInfo(Kind.VIEW, "block", attributes="order"),  # A `trans` that moves nothing.
    # One that fills a buffer. Where only a `dot` reads that, it may say how much of its operand is needed.
    "transpose": OpInfo(Kind.BLOCK, "block rows? columns?", attributes="order"),
    "copy": OpInfo(Kind.BLOCK, "block"),  # Into a buffer.
    # A `copy` that takes `group` rows at a time, and stores the elements of each column side by side.
    "interleave": OpInfo(Kind.BLOCK, "block rows?", attributes="panel group"),
    # One past the last `k < size` for which `start + k < limit` holds, or more than that.
    "extent": OpInfo(Kind.SCALAR, "start limit", attributes="size"),
    "check": OpInfo(Kind.DEBUG, "pointer mask?", results=0, attributes=_CHECK, effects=Effect.REPORTS),
    # Of a store that is no race if it repeats another program's.
    "check_store": OpInfo(
        Kind.DEBUG, "pointer value mask?", results=0, attributes=_CHECK, effects=Effect.REPORTS
    ),
}
OPS = {name: info for names, info in _TABLE.items() for name in names.split()}

# Hints, and barriers between a GPU's threads: a CPU runs a program on one thread.
IGNORED = frozenset(
    {"intr.assume", "barrier", "local_barrier", "grid_dependency_wait", "grid_dependency_launch_dependents"}
)


def _of_kind(*kinds: Kind) -> frozenset[str]:
    return frozenset(name for name, info in OPS.items() if info.kind in kinds)


ELEMENTWISE = _of_kind(Kind.ELEMENTWISE)
VIEWS = _of_kind(Kind.VIEW)
BUFFER_VIEWS = _of_kind(Kind.BUFFER_VIEW)
ATOMICS = _of_kind(Kind.ATOMIC)
CONTROL_FLOW = _of_kind(Kind.CONTROL_FLOW)
TERMINATORS = _of_kind(Kind.TERMINATOR)
LOOPS = frozenset({"for", "while"})
CHECKS = frozenset({"check", "check_store"})
# Evaluated element by element where they are used, unless storage.py keeps them in a buffer.
LAZY = _of_kind(Kind.ELEMENTWISE, Kind.GENERATOR, Kind.VIEW, Kind.BUFFER_VIEW) | {"load"}
# On scalars these touch neither memory nor a buffer, and cannot trap, so they may run early.
SPECULATABLE = _of_kind(Kind.ELEMENTWISE, Kind.SCALAR) | {"constant"}

_POSITIONS = {
    name: {operand.rstrip("?*"): position for position, operand in enumerate(info.operands.split())}
    for name, info in OPS.items()
}


def operand_named(op: Op, name: str) -> Value | None:
    """None if this op has no such operand, or leaves it out."""
    position = _POSITIONS[op.name].get(name, len(op.operands))
    return op.operands[position] if position < len(op.operands) else None


def mask_of(access: Op) -> Value | None:
    return operand_named(access, "mask")


def does(op: Op, effects: Effect) -> bool:
    """Whether the op itself has any of these effects."""
    return bool(OPS[op.name].effects & effects)


def must_run(op: Op) -> bool:
    """Whether it matters even if nothing uses its results."""
    if does(op, ~Effect.READS) or op.attributes.get("isVolatile"):
        return True
    return any(must_run(inner) for region in op.regions for inner in region.ops)


def inputs_of(op: Op) -> list[Value]:
    """Its operands, and the scalars from outside that its combiner or mapped function uses."""
    return (
        op.operands + op.regions[0].captured() if op.regions and op.name not in CONTROL_FLOW else op.operands
    )
