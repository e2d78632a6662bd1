"""Times gems beside stock torch, on the selected vendor's device. Above a ratio of 1, gems is faster."""

import argparse
import math
import shlex
import sys
from collections.abc import Sequence

import torch

import gems
from gems.tools import info
from gems.tools.shapes import parse_dtype, parse_shape
from gems.userfiles import UserError

from . import cases, chart, jobs, results, rivals, table
from .runner import run_jobs
from .summary import summary

# mode: (rounds for an op, seconds for each side in a round, seconds for timing a model)
EFFORT = {"quick": (7, 0.015, 5.0), "full": (15, 0.03, 30.0)}
MEAN_TARGET = 1.8  # over the quick suite without its random ops, on a CPU


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument

    def add_list(option: str, meaning: str) -> None:
        add(option, nargs="+", action="extend", default=[], help=meaning)

    add("--headline", action="store_true", help="the headline models, under plain enable() against stock")
    add_list("--op", "cases by name, or any pointwise op")
    add_list("--family", ", ".join(cases.FAMILIES))
    add_list("--dtype", "such as float32 bf16")
    add_list("--shape", "such as 4096x768")
    add("--shapes", metavar="FILE", help="a file with a line for each shape: [case] 4096x768")
    add(
        "--mode",
        choices=EFFORT,
        default="quick",
        help="full adds shapes, dtypes, rounds and the large models",
    )
    add("--plain", action="store_true", help="time only plain enable(), not force=True")
    add("--budget", type=float, metavar="SECONDS", help="for timing one model: 5, or 30 in full mode")
    add_list("--threads", "run each case at these thread counts, and show the scaling")
    add("--grow", action="store_true", help="run each case again at ten times the size")
    add("--backend", action="store_true", help='add a row for each model under backend="gems"')
    add("--compile", action="store_true", help="add a column for torch.compile")
    add("--rivals", nargs="*", choices=[*rivals.PACKAGES, "all"], help="columns for other libraries")
    add("--json", metavar="FILE", help="store the results, again after every case")
    add("--chart", metavar="FILE", help="draw the results: .png, .svg or .pdf")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for one case in a worker process")
    add("--list", action="store_true", help="show the cases")
    add("--show", metavar="FILE", help="print, or with --chart draw, stored results")
    add("--compare", nargs=2, metavar=("BEFORE", "AFTER"), help="compare two files of results")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    options = _parser().parse_args(words)
    try:
        if options.chart:
            chart.check_can_draw(options.chart)
        if options.compare:
            print(table.comparison(*map(results.load, options.compare)))
            return 0
        if options.list:
            return _list()
        run = _show(options.show) if options.show else _measure(options, words)
        if options.chart:
            chart.draw(run, options.chart)
    except UserError as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(not options.show and any(result.status in ("wrong", "error") for result in run.results))


def _list() -> int:
    device = gems.device()
    for family in cases.FAMILIES[:-1]:
        print(family)
        for case in cases.family(family):
            if shapes := case.shapes.on(device):
                print(f"  {case.name:<30} {shapes}")
    print("registry\n  any pointwise op of gems, by its name in aten")
    return 0


def _show(path: str) -> results.Run:
    run = results.load(path)
    columns = list(dict.fromkeys(name for result in run.results for name in result.others))
    _print_header(run, columns)
    for result in run.results:
        print(table.row(result, columns))
    print(f"\n{summary(run.results)}")
    return run


def _measure(options: argparse.Namespace, words: list[str]) -> results.Run:
    try:
        device = gems.device()
    except (ValueError, RuntimeError) as error:
        raise UserError(str(error)) from None
    if options.headline:
        options.family, options.plain = [*options.family, "headline"], True
    chosen = _jobs(options, device)
    columns = [*["compile"] * options.compile, *_rivals(options, chosen, device)]
    rounds, seconds, budget = EFFORT[options.mode]
    if options.budget is not None:
        budget = options.budget
    if not 0 < budget < math.inf:
        raise UserError("--budget takes a number of seconds above 0")
    settings = jobs.Settings(
        device, rounds, seconds, budget, not options.plain, options.compile, options.backend
    )
    is_isolated = _needs_isolation(device, len(chosen))

    machine = {
        name: value for name, value in info.describe().items() if name not in ("kernel cache", "tuning table")
    }
    run = results.Run(machine, shlex.join(["python", "-m", "benchmarks", *words]), [])
    _print_header(run, columns)
    for result in run_jobs(chosen, settings, columns, is_isolated, options.timeout):
        run.results.append(result)
        print(table.row(result, columns), flush=True)
        if options.json:
            results.save(run, options.json)
    is_quick_suite = device.type == "cpu" and not options.plain and chosen == jobs.select(device, "quick")
    print(f"\n{summary(run.results, MEAN_TARGET if is_quick_suite else None)}")
    return run


def _rivals(options: argparse.Namespace, chosen: list[jobs.Job], device: torch.device) -> list[str]:
    """By default, those that are installed and can run a chosen case. The headline is kept short."""
    installed, names = rivals.installed(), options.rivals
    if names is None:
        names = [] if options.headline else ["all"]
    for name in names:
        if name not in (*installed, "all"):
            raise UserError(f"{name} needs {' and '.join(rivals.PACKAGES[name])} to be installed")
    if "all" in names:
        return [name for name in installed if any(rivals.has_case(name, job, device) for job in chosen)]
    return names


def _needs_isolation(device: torch.device, job_count: int) -> bool:
    """A short run on a CPU is not worth the seconds that a second process takes to start."""
    return device.type != "cpu" or job_count > 12


def _jobs(options: argparse.Namespace, device: torch.device) -> list[jobs.Job]:
    def split(values: list[str]) -> list[str]:
        return ",".join(values).lower().replace(",", " ").split()

    shapes = [(None, parse_shape(text)) for text in options.shape]
    shapes += jobs.read_shapes(options.shapes) if options.shapes else []
    dtypes = [parse_dtype(name) for name in split(options.dtype)]
    threads = split(options.threads)
    if not all(count.isdecimal() and 1 <= int(count) <= 1024 for count in threads):
        raise UserError("--threads takes whole numbers from 1 to 1024")
    chosen = jobs.select(device, options.mode, split(options.op), split(options.family), dtypes, shapes)
    return jobs.with_scaling(chosen, sorted({int(count) for count in threads}), options.grow)


def _print_header(run: results.Run, columns: list[str]) -> None:
    facts = (f"{name} {run.machine.get(name, '?')}" for name in ("device", "threads", "torch", "triton"))
    print(table.plain(", ".join(facts)))
    print(table.header(columns, is_gpu=not run.machine.get("device", "cpu").startswith("cpu")), flush=True)
