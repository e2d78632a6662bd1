"""Rewrites of the IR, in the order in which they run."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...runtime.target import Target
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
from .scaled_dots import expand_scaled_dots
from .wide_combiners import widen_combiners


class Pass(NamedTuple):
    name: str
    run: Callable[[Region], None]
    needs: Optimisation = Optimisation(0)  # Nothing, for a pass that the later stages depend on.


def _passes(target: Target) -> list[Pass]:
    return [
        Pass("scaled_dots", expand_scaled_dots),
        Pass("idle_reshapes", remove_idle_reshapes, Optimisation.IDLE_RESHAPES),
        Pass("dead_code", remove_dead_code, Optimisation.DEAD_CODE),
        Pass("wide_combiners", widen_combiners),
        Pass("carried_offsets", carry_offsets_as_scalars, Optimisation.CARRIED_OFFSETS),
        Pass("orientation", orient_accesses, Optimisation.ORIENTATION),
        Pass("transpositions", lower_transpositions),
        Pass("dot_operands", partial(pack_dot_operands, target=target)),
        Pass("dead_code", remove_dead_code, Optimisation.DEAD_CODE),
        Pass("buffering", copy_into_buffers),
        Pass("dot_extents", bound_dots, Optimisation.DOT_EXTENTS),
    ]


def optimise(
    body: Region, target: Target, enabled: Optimisation, checked: bool, after_each: Callable[[str], None]
) -> None:
    """`after_each` is called with the name of each pass that has run."""
    for each in _passes(target) + [Pass("checks", insert_checks)] * checked:
        if each.needs in enabled:
            each.run(body)
            after_each(each.name)
