"""A run as a picture: a bar for each ratio, and a tick for its target."""

import importlib.util
from pathlib import Path

from gems.userfiles import FileError, UserError

from .results import Run
from .table import label, plain

SUFFIXES = (".png", ".svg", ".pdf")


def check_can_draw(path: str) -> None:
    """Called before the run, so that minutes of measuring do not end in this error."""
    if not importlib.util.find_spec("matplotlib"):
        raise UserError("a chart needs matplotlib: pip install matplotlib")
    if Path(path).suffix.lower() not in SUFFIXES:
        raise FileError(path, f"a chart's name must end in {', '.join(SUFFIXES)}")


def draw(run: Run, path: str) -> None:
    from matplotlib.figure import Figure

    results = [result for result in run.results if result.ratio or result.status != "ok"]
    figure = Figure(figsize=(10, min(1.5 + 0.22 * len(results), 300)), layout="constrained")
    axes = figure.subplots()
    for position, result in enumerate(results):
        if not result.ratio:
            axes.text(1, position, f" {result.status}", va="center", size=8, color="dimgrey")
            continue
        colour = "#d1722a" if result.is_below_target else "#2a6fb0"
        axes.barh(position, result.ratio - 1, left=1, color=colour)
        right = max(result.ratio, result.target or 1, 1)
        axes.text(right, position, f"  {result.ratio:.2f}x", va="center", size=8)
        if result.target:
            axes.plot(result.target, position, "k|", markersize=10)
    names = [plain(f"{label(result)}  {result.shape}  {result.dtype}  {result.mode}") for result in results]
    axes.set_yticks(range(len(results)), names, size=8, parse_math=False)
    axes.set_ylim(max(len(results), 1) - 0.4, -0.6)
    axes.set_xscale("log", base=2)
    extent = [1.0, *(value for result in results for value in (result.ratio, result.target) if value)]
    axes.set_xlim(min(extent) / 1.3, max(extent) * 1.6)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Stock's time over gems'. A tick marks the target; an orange bar misses it.")
    machine = f"{run.machine.get('device', '?')}, {run.machine.get('threads', '?')} threads"
    modes = ", ".join(dict.fromkeys(result.mode for result in results))
    axes.set_title(plain(f"gems ({modes}) against stock torch: {machine}"), size=10, parse_math=False)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise FileError(path, f"cannot write: {error.strerror}") from None
