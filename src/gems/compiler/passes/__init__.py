"""Rewrites of the IR, in the order in which they run."""

from ..ir import Function
from .buffering import copy_into_buffers
from .carried_offsets import carry_offsets_as_scalars
from .checks import insert_checks
from .dead_code import remove_dead_code
from .dot_extents import bound_dots
from .dot_operands import pack_dot_operands
from .idle_reshapes import remove_idle_reshapes
from .orientation import orient_accesses

PASSES = (
    remove_idle_reshapes,
    remove_dead_code,
    carry_offsets_as_scalars,
    orient_accesses,
    pack_dot_operands,
    remove_dead_code,
    copy_into_buffers,
    bound_dots,
)


def optimise(function: Function, checked: bool = False) -> None:
    for rewrite in PASSES:
        rewrite(function.body)
    if checked:
        insert_checks(function.body)
