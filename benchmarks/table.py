"""Results as text: one run, or two side by side."""

import statistics
from collections.abc import Sequence

from gems.tools.timing import format_seconds

from .results import MODES, Figure, Result, Run

_NAMES = "{:<24} {:<17} {:<8} {:<10}"
_NUMBERS = " {:>8} {:>8} {:>8} {:>8} {:>7} {:>6} {:>9} {:<10}"


def plain(text: str, limit: int = 200) -> str:
    """One line with no control characters, whatever a file or an exception held."""
    return "".join(letter if letter.isprintable() else " " for letter in " ".join(text.split()))[:limit]


def label(result: Result) -> str:
    return plain(" ".join([result.name, *(word for word in result.variant.split() if word not in MODES)]))


def header(columns: Sequence[str], is_gpu: bool) -> str:
    times = ("stock", "gems", "call", "host") if is_gpu else ("stock", "gems", "kernel", "host")
    titles = _NUMBERS.format(*times, "ratio", "spread", "ceiling", "target")
    return (_NAMES.format("case", "shape", "dtype", "mode") + titles + _others(columns)).rstrip()


def row(result: Result, columns: Sequence[str]) -> str:
    line = _names(result)
    others = [_ratio(result.others.get(column)) for column in columns]
    if result.status != "ok":
        known = "".join(f"; {name} {_ratio(ratio)}" for name, ratio in result.others.items())
        return f"{line} {result.status.upper()}: {plain(result.note)}{plain(known)}"
    if result.gems and result.stock:
        gems, stock = result.gems, result.stock
        if stock.kernel is None:  # a CPU, or a model: the ratio is of whole calls
            times = (stock.call, gems.call, gems.kernel, gems.host)
        elif result.family == "tiny":
            times = (stock.host, gems.host, gems.call, gems.host)
        else:
            times = (stock.kernel, gems.kernel, gems.call, gems.host)
        share = result.share_of_ceiling
        ceiling = f"{share:.0%} {'mem' if result.ceiling == 'bandwidth' else 'flop'}" if share else "-"
        target = (
            f"{result.target:.2f} {'MISS' if result.is_below_target else 'met'}" if result.target else "-"
        )
        spread = f"{result.spread or 0:.0%}"
        line += _NUMBERS.format(*map(format_seconds, times), _ratio(result.ratio), spread, ceiling, target)
        line += _others(others)
    remarks = [*map(figure_text, result.figures), *[plain(result.note)] * bool(result.note)]
    return f"{line} {'; '.join(remarks)}".rstrip()


def comparison(before: Run, after: Run) -> str:
    """Ratios to stock are compared, not times: each was taken beside stock, so a busy machine cancels."""
    lines = [
        plain(f"{name}: {before.machine.get(name, '-')} -> {value}")
        for name, value in after.machine.items()
        if before.machine.get(name) != value
    ]
    lines.append(_NAMES.format("case", "shape", "dtype", "mode") + _others(("before", "after", "change")))
    old, new = ({result.key: result for result in run.results} for run in (before, after))
    changes = []
    for key, result in (old | new).items():
        a, b = old.get(key), new.get(key)
        cells = ["absent" if r is None else _ratio(r.ratio) if r.status == "ok" else r.status for r in (a, b)]
        verdict = ""
        if a and b and a.ratio and b.ratio:
            changes.append(change := b.ratio / a.ratio)
            cells.append(f"{change - 1:+.0%}")
            if abs(change - 1) > max(0.05, 2 * ((a.spread or 0) + (b.spread or 0))):
                verdict = " faster" if change > 1 else " SLOWER"
        elif a and b and a.figures and b.figures:
            verdict = " " + " -> ".join(figure_text(r.figures[0]) for r in (a, b))
        lines.append(_names(result) + _others(cells) + verdict)
    if changes:
        lines.append(
            f"Geometric mean of {len(changes)} changes: {statistics.geometric_mean(changes) - 1:+.1%}"
        )
    return "\n".join(lines)


def _names(result: Result) -> str:
    return _NAMES.format(label(result), plain(result.shape), plain(result.dtype), result.mode)


def _others(cells: Sequence[str]) -> str:
    return "".join(f" {cell:>11}" for cell in cells)


def _ratio(ratio: float | str | None) -> str:
    return f"{ratio:.2f}x" if isinstance(ratio, float) else plain(ratio or "-")


def figure_text(figure: Figure) -> str:
    text = f"{figure.value:.{0 if figure.value >= 100 else 2}f}{figure.unit} {figure.name}".strip()
    if limit := figure.at_least or figure.at_most:
        text += f" ({'>=' if figure.at_least else '<='} {limit:g} {'MISS' if figure.is_missed else 'met'})"
    return plain(text)
