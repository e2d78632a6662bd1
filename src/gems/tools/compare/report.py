"""A comparison as text and as JSON."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import gems

from ..coverage import cause_of
from ..script import Script
from ..timing import format_seconds
from .advice import best, is_noisy, may_beat
from .sides import OpTime, Side, Sides

VERSION = 1
_MOST_OPS, _MOST_ROWS_OF_A_CAUSE = 15, 5


def as_text(sides: Sides, is_complete: bool) -> str:
    parts = [_totals(sides), _times_by_op(sides, None if is_complete else _MOST_OPS)]
    parts += [_declined(sides, None if is_complete else _MOST_ROWS_OF_A_CAUSE)]
    parts += [[failure_of(side)] for side in sides.all() if side.failure]
    parts += [textwrap.wrap(note, 110) for note in _notes(sides)]
    return "\n\n".join("\n".join(part) for part in (*parts, _verdict(sides)) if part)


def as_json(script: Script, sides: Sides) -> str:
    chosen = None if sides.stock.failure else best(sides)
    document = {
        "format": "gems-comparison",
        "version": VERSION,
        "command": ["-m"] * script.is_module + script.words,
        "device": gems.device().type,
        "advice": chosen and {"side": chosen.name, "enable": chosen.enable_line},
        "is_noisy": bool(chosen) and is_noisy(sides),
        "notes": list(_notes(sides)) if chosen else [],
        "sides": {side.name: _side_as_json(side, sides.stock) for side in sides.all()},
    }
    return json.dumps(document, indent=1)


def failure_of(side: Side) -> str:
    assert side.failure
    where = f"under {side.enable_line}" if side.enable_line else "without gems"
    text = f"The script {side.failure.cause} {where}."
    if side.arguments is None and side.observation:
        text += " It had worked before: a comparison needs a script that can be run again."
    if side.failure.output:
        text += f" Its output ended:\n{textwrap.indent(side.failure.output, '    ')}"
    return text


def _side_as_json(side: Side, stock: Side) -> dict[str, Any]:
    coverage = side.observation and side.observation.coverage
    left = coverage and [
        {"overload": name, "calls": calls, "cause": cause_of(reason), "reason": reason}
        for (name, reason), calls in coverage.stock.most_common()
    ]
    return {
        "arguments": side.arguments,
        "run_seconds": side.runs,
        "start_up_seconds": [each.start_up for each in side.timings],
        "speed_up": None if side.failure or stock.failure else stock.run / side.run,
        "ops": side.ops and {name: asdict(op) for name, op in side.ops.items()},
        "left_to_torch": None if side is stock else left,
        "failure": side.failure and side.failure._asdict(),
    }


def _totals(sides: Sides) -> list[str]:
    rows = [["", "Run time", "Fastest", "Slowest", "Speed-up", "Start-up"]]
    for side in sides.all():
        if side.failure:
            rows.append([side.name, "failed", "", "", "", ""])
        else:
            times = map(format_seconds, (side.run, min(side.runs), max(side.runs)))
            start_up = format_seconds(side.start_up or None)
            rows.append([side.name, *times, f"{sides.stock.run / side.run:.2f}x", start_up])
    lines = ["", *(side.enable_line or "" for side in sides.all())]
    repeats = len(sides.stock.runs)
    return [
        *(f"{row}  {line}".rstrip() for row, line in zip(_aligned(rows), lines, strict=True)),
        "",
        f"Run time is the whole script's, {f'the median of {repeats} runs' if repeats > 1 else 'in one run'}"
        " after a warm-up, without importing torch.",
        "Start-up comes on top, once in each process: `enable`, and loading the compiled kernels.",
    ]


def _times_by_op(sides: Sides, most_rows: int | None) -> list[str]:
    columns = {side.name: side.ops for side in sides.all() if side.ops}
    if not columns:
        return []
    longest = {
        name: max(ops[name].seconds for ops in columns.values() if name in ops)
        for each in columns.values()
        for name in each
    }
    names = sorted(longest, key=lambda name: -longest[name])
    groups = {name: [name] for name in names[:most_rows]}
    if others := names[len(groups) :]:
        groups[f"{len(others)} more"] = others
    groups["all ops"] = names

    rows = [["Op", "Calls"]]
    for side in columns:
        rows[0] += [side.capitalize()] + ["served"] * (side != sides.stock.name)
    for label, group in groups.items():
        totals = {side: _total([ops[name] for name in group if name in ops]) for side, ops in columns.items()}
        row = [label, f"{max(total.calls for total in totals.values()):,}"]
        for side, total in totals.items():
            row.append(format_seconds(total.seconds if total.calls else None))
            if side != sides.stock.name:
                row.append(f"{100 * total.served // total.calls}%" if total.served else "-")
        rows.append(row)
    return ["Time by op, in the warm-up run, without compiling:", *_aligned(rows)]


def _total(ops: list[OpTime]) -> OpTime:
    return OpTime(sum(op.calls for op in ops), sum(op.served for op in ops), sum(op.seconds for op in ops))


def _declined(sides: Sides, most_rows: int | None) -> list[str]:
    lines: list[str] = []
    for side in (sides.plain, sides.forced):
        if (coverage := side.observation and side.observation.coverage) and coverage.total:
            lines += ["", f"{side.name.capitalize()}: {coverage.summary()}"]
            lines += [f"  {line}" for line in coverage.left_to_torch(most_rows) if line]
    return lines[1:]


def _notes(sides: Sides) -> Iterator[str]:
    seen = [side.observation for side in sides.all() if side.observation]
    if any(each.switches_itself for each in seen):
        yield "The script's own calls of `enable`, `disable` and `use_gems` were ignored."
    if any(each.ops is None for each in seen):
        yield "Times by op are missing where the script failed while its ops were watched."
    counts = [each.coverage.total for each in seen if each.coverage]
    if counts and min(counts) < 0.9 * max(counts):
        yield (
            f"The runs made from {min(counts):,} to {max(counts):,} calls, so they did not do the same work. "
            "Seed the script, and keep it from reusing what an earlier run has saved."
        )
    if sides.forced.is_idle:
        yield (
            f"Even when forced, gems served no call. It works on {gems.device().type} tensors here, "
            "and not in processes that the script spawns."
        )
    chosen, stock = best(sides), sides.stock
    if chosen is not stock and (cost := chosen.start_up - stock.start_up) > (gain := stock.run - chosen.run):
        yield (
            f"This run is too short to repay gems' start-up of {format_seconds(cost)}: it saves "
            f"{format_seconds(gain)}. A process gains once it does {cost / gain:.1f} times this work."
        )
    if is_noisy(sides):
        yield "Runs of the same side differ widely. Is the machine busy, or does the script's work vary?"
    fastest = min(sides.working(), key=lambda side: side.run)
    if may_beat(fastest, chosen):
        yield (
            f"The {fastest.name} side has a better median than the {chosen.name} one, but within the noise. "
            "More `--repeats`, or a longer script, may tell them apart."
        )


def _verdict(sides: Sides) -> list[str]:
    chosen = best(sides)
    if len(sides.working()) == 1:
        return ["Leave gems off: the script fails with it."]
    if chosen is sides.stock and is_noisy(sides) and not sides.forced.is_idle:
        return ["No answer: the runs are too noisy to tell whether gems helps."]
    if chosen is sides.stock:
        return ["Leave gems off: it showed no clear gain on this script."]
    speed_up = f"{sides.stock.run / chosen.run:.2f}x as fast"
    if is_noisy(sides):  # Another program can slow all of one side's few runs.
        claim = f"Unsure, as the runs are noisy: compare again on an idle machine. They were {speed_up} with:"
    else:
        claim = f"gems makes this script run {speed_up}, with:"
    return [claim, "", f"    {chosen.enable_line}"]


def _aligned(rows: list[list[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows]
