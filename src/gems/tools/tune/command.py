"""`gems tune OP|file.py:kernel --shape ... --dtype ...`, and `gems tune --defaults`."""

import argparse
import os
import re

import torch

from ...backends import tuned
from ...backends.selection import selected_backend
from ...dispatch.entry import forget_plans
from ...userfiles import UserError, write_text
from ..shapes import Shape, format_dtype, format_shape, parse_dtype, parse_shape
from ..timing import format_seconds
from . import note, workloads
from .defaults import command as defaults
from .defaults import winners
from .rig import Configuration, Rig
from .search import LEAST_GAIN, Search, Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    ops = ", ".join(workloads.OPS)
    add("target", nargs="?", metavar="OP|file.py:kernel", help=f"any pointwise op, or {ops}")
    add("--shape", nargs="+", action="extend", help="such as 2048x2048; MxKxN for mm")
    add("--dtype", nargs="+", action="extend", help="default: float32")
    add("--start", nargs="+", default=[], metavar="NAME=VALUE", help="tiles to start from, or `poor`")
    add("--note", metavar="FILE", help="the Markdown note; default: tuning-NAME.md")
    add("--dry-run", action="store_true", help="measure, and write the note, but store nothing")
    add = parser.add_argument_group("default rules").add_argument
    add("--defaults", action="store_true", help="measure what plain enable() should serve on this machine")
    add("--minutes", type=float, help=f"how long to take; default: {defaults.MINUTES}")
    add("--output", metavar="FILE", help="write the rules here, and not where enable() finds them")


def run(arguments: argparse.Namespace) -> int:
    try:
        backend = selected_backend()
        device = tuned.device_name(backend)
    except (ValueError, RuntimeError) as error:
        raise UserError(str(error)) from None
    if arguments.defaults:
        if arguments.target or arguments.shape or arguments.dtype or arguments.start or arguments.note:
            raise UserError("--defaults sweeps all ops, so it takes only --minutes, --output and --dry-run")
        minutes = defaults.MINUTES if arguments.minutes is None else arguments.minutes
        return defaults.run(backend, minutes, arguments.output, arguments.dry_run)
    if arguments.minutes is not None or arguments.output:
        raise UserError("--minutes and --output go with --defaults")
    if not (arguments.target and arguments.shape):
        raise UserError("name an op or a kernel and its --shape, or give --defaults")
    return _tune_tiles(arguments, device)


def _tune_tiles(arguments: argparse.Namespace, device: str) -> int:
    shapes = [parse_shape(text) for text in arguments.shape]
    dtypes = [parse_dtype(text) for text in arguments.dtype or ["float32"]]
    workload = workloads.find(arguments.target)
    for shape in shapes:
        workload.check_shape(shape)
    # A file that cannot be stored in is reported before the search.
    tuned.read(tuned.path())
    winners.stored_winners(selected_backend())
    name = re.sub(r"\W+", "-", os.path.basename(arguments.target))
    note_path = arguments.note or f"tuning-{name}.md"

    outcomes = []
    for shape in shapes:
        for dtype in dtypes:
            outcomes.append(_tune(arguments, workload, shape, dtype))
            write_text(note_path, note.render(arguments.target, device, outcomes))
    is_stored = any(outcome.is_stored for outcome in outcomes)
    print(f"Wrote {note_path}" + (f", and stored the winners in {tuned.path()}." if is_stored else "."))
    return 0


def _tune(
    arguments: argparse.Namespace, workload: workloads.Workload, shape: Shape, dtype: torch.dtype
) -> note.Outcome:
    title = f"{format_shape(shape)} {format_dtype(dtype)}"
    print(title)
    rig = Rig(workload, shape, dtype, selected_backend())
    search = Search(rig, _show)
    start = (
        search.poor_start()
        if arguments.start == ["poor"]
        else search.start_with(_assignments(arguments.start))
    )
    if objection := rig.objection(start):
        raise UserError(f"the starting tiles are rejected ({objection})")

    contenders = {"baseline": start, "search": search.climb(start)}
    if start != search.in_use and not rig.objection(search.in_use):
        contenders["in use before"] = search.in_use
    seconds = dict(zip(contenders, rig.race(*contenders.values()), strict=True))
    # What was in use stays unless it is clearly beaten.
    incumbent = "in use before" if "in use before" in contenders else "baseline"
    winner = "search" if seconds[incumbent] >= LEAST_GAIN * seconds["search"] else incumbent
    contenders["winner"], seconds["winner"] = contenders[winner], seconds[winner]
    limit = rig.limit(contenders["winner"])
    print(
        f"  {format_seconds(seconds['baseline'])} -> {format_seconds(seconds['winner'])}; limited by {limit}"
    )
    is_stored = not arguments.dry_run
    if not rig.can_store_autotuned_config():
        theirs, ours = rig.race({}, contenders["winner"])
        if theirs < ours:
            print("  Nothing is stored: triton.autotune chose a faster config. List that first to tune it.")
            is_stored = False
    if is_stored:
        _store(rig, contenders["winner"], f"{os.path.basename(arguments.target)} at {title}")
        for sample in winners.store_if_ahead(rig.backend, rig.call) if workload.is_op else ():
            print(f"  {sample.overload} is at {sample.speedup:.2f}x stock's speed: plain enable() serves it")
    rows = {
        name: ({search.label(parameter): value for parameter, value in tiles.items()}, seconds[name])
        for name, tiles in contenders.items()
    }
    return note.Outcome(title, rows, search.trials, limit, is_stored)


def _store(rig: Rig, winner: Configuration, comment: str) -> None:
    entries = []
    for place, lookup in enumerate(rig.lookups):
        changed = {
            name: value
            for (at, name), value in winner.items()
            if at == place and value != lookup.shipped[name]
        }
        entries.append(
            tuned.Entry(
                tuned.device_name(rig.backend), lookup.table, lookup.bucket, lookup.shipped, changed, comment
            )
        )
    tuned.store(entries)
    forget_plans()


def _assignments(words: list[str]) -> dict[str, int]:
    pairs = [re.fullmatch(r"(.+)=([0-9]{1,9})", word) for word in words]
    if not all(pairs):
        raise UserError("--start takes `poor`, or NAME=VALUE with whole numbers, such as BLOCK=64")
    return {pair[1]: int(pair[2]) for pair in pairs if pair}


def _show(trial: Trial) -> None:
    print(f"  {trial.parameter} {trial.old} -> {trial.new}: {note.verdict(trial)}", flush=True)
