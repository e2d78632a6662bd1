"""A run as a picture: a bar for each of gems' ratios, and a marker for each other runtime's."""

import importlib.util
import itertools
from pathlib import Path

from gems.userfiles import FileError, UserError

from .results import Result, Run
from .table import label, plain

SUFFIXES = (".png", ".svg", ".pdf")


def _ratios_of_others(result: Result) -> dict[str, float]:
    return {name: ratio for name, ratio in result.others.items() if isinstance(ratio, float)}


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
    beside_axes = axes.get_yaxis_transform()  # Next to a bar, its figure could be taken for a marker's.
    for position, result in enumerate(results):
        if not result.ratio:
            axes.text(1, position, f" {result.status}", va="center", size=8, color="dimgrey")
            continue
        axes.barh(position, result.ratio - 1, left=1, color="#d1722a" if result.ratio < 1 else "#8db8e0")
        axes.text(1.01, position, f"{result.ratio:.2f}x", va="center", size=8, transform=beside_axes)
    others = [_ratios_of_others(result) for result in results]
    for name, marker in zip(dict.fromkeys(itertools.chain(*others)), itertools.cycle("ox^sD+")):
        points = [(ratios[name], position) for position, ratios in enumerate(others) if name in ratios]
        shown = "Inductor" if name == "compile" else plain(name)
        axes.plot(*zip(*points, strict=True), f"k{marker}", markersize=5, fillstyle="none", label=shown)
    if any(others):
        for text in figure.legend(loc="outside lower center", ncols=6, fontsize=8).get_texts():
            text.set_parse_math(False)
    names = [plain(f"{label(result)}  {result.shape}  {result.dtype}  {result.mode}") for result in results]
    axes.set_yticks(range(len(results)), names, size=8, parse_math=False)
    axes.set_ylim(max(len(results), 1) - 0.4, -0.6)
    axes.set_xscale("log", base=2)
    extent = [1.0, *(result.ratio for result in results if result.ratio)]
    extent += [ratio for ratios in others for ratio in ratios.values() if ratio > 0]
    axes.set_xlim(min(extent) / 1.15, max(extent) * 1.15)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed over stock torch. The bars and figures are gems'; an orange bar is a loss.")
    machine = f"{run.machine.get('device', '?')}, {run.machine.get('threads', '?')} threads"
    modes = ", ".join(dict.fromkeys(result.mode for result in results))
    axes.set_title(plain(f"gems ({modes}) against stock torch: {machine}"), size=10, parse_math=False)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise FileError(path, f"cannot write: {error.strerror}") from None
