"""The lines of a plan that fetch its arguments' addresses, and decline memory that kernels must not touch."""

from collections.abc import Collection

from ..meta.array import Buffer
from ..meta.declining import decline
from .builder import Plan

_MOST_PAIRS = 32  # Beyond that, sorting the addresses is faster than comparing each pair.


def address_lines(plan: Plan, written: Collection[Buffer]) -> list[str]:
    arguments = {each: plan.layouts[each] for each in plan.addressed if each.is_argument}
    sizes = {each: layout.span * layout.dtype.itemsize for each, layout in arguments.items() if layout.numel}
    lines = [f"{each.tensor}_at = {each.tensor}.data_ptr()" for each in arguments]
    if sizes:
        # A tensor keeps its shape when its storage is freed, as FSDP's parameters do between uses.
        addresses = " and ".join(f"{each.tensor}_at" for each in sizes)
        lines.append(f"if not ({addresses}): {plan.call(decline, 'freed storage')}")
    overlaps = _overlap_conditions(plan, sizes, [each for each in written if each in sizes])
    return lines + [f"if {condition}: {plan.call(decline, 'overlapping output')}" for condition in overlaps]


def _overlap_conditions(plan: Plan, sizes: dict[Buffer, int], written: list[Buffer]) -> list[str]:
    if len(written) * len(sizes) > _MOST_PAIRS:
        spans = (f"({each.tensor}_at, {plan.bind((size, each in written))})" for each, size in sizes.items())
        return [f"{plan.bind(_any_overlap)}([{', '.join(spans)}])"]
    conditions = []
    for out in written:
        for other in (each for each in sizes if each is not out):
            gap = f"{other.tensor}_at - {out.tensor}_at"
            overlaps = f"{plan.bind(-sizes[other])} < {gap} < {plan.bind(sizes[out])}"
            is_harmless = (out, other) in plan.may_coincide and sizes[out] == sizes[other]
            conditions.append(f"{overlaps} and {gap}" if is_harmless else overlaps)
    return conditions


def _any_overlap(spans: list[tuple[int, tuple[int, bool]]]) -> bool:
    """Each span has a start, a size and whether it is written."""
    end_of_any = end_of_written = 0
    for start, (size, writes) in sorted(spans):
        if start < (end_of_any if writes else end_of_written):
            return True
        end_of_any = max(end_of_any, start + size)
        end_of_written = max(end_of_written, (start + size) * writes)
    return False
