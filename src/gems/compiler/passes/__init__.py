"""Rewrites of the IR, in the order in which they run."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...runtime.target import Target
from ..checking import Check
from ..ir import Region
from ..optimisations import Optimisation
from .buffering import copy_into_buffers
from .carried_offsets import carry_offsets_as_scalars
from .checks import insert_checks
from .dead_code import remove_dead_code
from .dot_extents import bound_dots
from .dot_operands import pack_dot_operands
from .idle_reshapes import remove_idle_reshapes
from .orientation import lower_transpositions, orient_accesses
from .packed_ops import expand_packed_ops
from .scaled_dots import expand_scaled_dots
from .undefined_lanes import track_undefined_lanes
from .wide_combiners import widen_combiners


class Pass(NamedTuple):
    name: str
    run: Callable[[Region], None]
    needs: Optimisation = Optimisation(0)  # Nothing, for a pass that the later stages depend on.


def _passes(target: Target, checks: Check) -> list[Pass]:
    return [
        Pass("scaled_dots", expand_scaled_dots),
        Pass("idle_reshapes", remove_idle_reshapes, Optimisation.IDLE_RESHAPES),
        Pass("dead_code", remove_dead_code, Optimisation.DEAD_CODE),
        *[Pass("undefined_lanes", track_undefined_lanes)] * (Check.UNDEFINED in checks),
        Pass("packed_ops", expand_packed_ops),
        Pass("wide_combiners", widen_combiners),
        Pass("carried_offsets", carry_offsets_as_scalars, Optimisation.CARRIED_OFFSETS),
        Pass("orientation", orient_accesses, Optimisation.ORIENTATION),
        Pass("transpositions", lower_transpositions),
        Pass("dot_operands", partial(pack_dot_operands, target=target)),
        Pass("dead_code", remove_dead_code, Optimisation.DEAD_CODE),
        Pass("buffering", copy_into_buffers),
        Pass("dot_extents", bound_dots, Optimisation.DOT_EXTENTS),
        *[Pass("checks", partial(insert_checks, checks=checks))] * bool(checks),
    ]


def optimise(
    body: Region, target: Target, enabled: Optimisation, checks: Check, after_each: Callable[[str], None]
) -> None:
    """`after_each` is called with the name of each pass that has run."""
    for each in _passes(target, checks):
        if each.needs in enabled:
            each.run(body)
            after_each(each.name)
