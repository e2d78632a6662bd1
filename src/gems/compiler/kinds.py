"""The classes of ops that the passes tell apart."""

from .ir import Op, Value

ELEMENTWISE = frozenset(
    """
    addf subf mulf divf remf negf absf minimumf maximumf minnumf maxnumf clampf fma
    precise_divf approx_divf precise_sqrt sqrt rsqrt exp exp2 log log2 sin cos erf floor ceil
    addi subi muli mulhiui divsi divui remsi remui absi minsi maxsi minui maxui
    andi ori xori shli shrsi shrui cmpi cmpf select addptr
    extsi extui trunci extf truncf fp_to_fp sitofp uitofp fptosi fptoui bitcast
    int_to_ptr ptr_to_int extern_elementwise map_elementwise
    """.split()
)
GENERATORS = frozenset({"constant", "poison", "make_range", "splat"})
# Another index into the operand; no element moves.
VIEWS = frozenset({"expand_dims", "broadcast", "permute"})
# Views that need their first operand in a buffer.
BUFFER_VIEWS = frozenset({"reshape", "gather", "split"})
# Evaluated element by element where they are used, unless the schedule stores them.
LAZY = ELEMENTWISE | GENERATORS | VIEWS | BUFFER_VIEWS | {"load"}

ATOMICS = frozenset({"atomic_rmw", "atomic_cas", "atomic_load", "atomic_store"})
LOOPS = frozenset({"for", "while"})
CONTROL_FLOW = LOOPS | {"if"}
TERMINATORS = frozenset({"yield", "condition"})
EFFECTS = ATOMICS | {"store", "assert", "print"}
# Hints and barriers between a GPU's threads: a CPU runs a program on one thread.
IGNORED = frozenset(
    {"intr.assume", "barrier", "local_barrier"}
    | {"grid_dependency_wait", "grid_dependency_launch_dependents"}
)


def has_effect(op: Op) -> bool:
    if op.name in EFFECTS or op.attributes.get("isVolatile"):
        return True
    return any(has_effect(inner) for region in op.regions for inner in region.ops)


def mask_of(access: Op) -> Value | None:
    if access.name in ATOMICS:
        return access.operands[-1] if access.operands[-1].element.bits == 1 else None
    position = 2 if access.name == "store" else 1
    return access.operands[position] if len(access.operands) > position else None
