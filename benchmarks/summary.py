"""The lines below a table: the means, the worst model, and what they leave out."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable

from .cases import OP_FAMILIES
from .results import Figure, Result
from .table import figure_text, label, plain


def summary(results: list[Result], mean_target: float | None = None) -> str:
    statuses = Counter(result.status for result in results)
    missed = sum(r.is_below_target or any(figure.is_missed for figure in r.figures) for r in results)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    lines = [f"{len(results)} cases: {counts}; {missed} missed a target."]

    ops = [result for result in results if result.ratio and result.family in OP_FAMILIES]
    for setting, group in _by_setting(op for op in ops if op.family != "random").items():
        lines += _op_means("Ops other than random ones", setting, group, mean_target)
    # torch draws random numbers on one thread, so their large ratios would flatter the rest.
    for setting, group in _by_setting(op for op in ops if op.family == "random").items():
        lines += _op_means("Random ops", setting, group, None)
    for setting, group in _by_setting(result for result in results if result.family == "headline").items():
        lines += _model_means(setting, group)
    return "\n".join(lines)


def _by_setting(results: Iterable[Result]) -> dict[str, list[Result]]:
    """No mean mixes modes or thread counts."""
    groups = defaultdict(list)
    for result in results:
        threads = [word for word in result.variant.split() if word.startswith("threads=")]
        groups[plain(", ".join([result.mode, *threads]))].append(result)
    return groups


def _op_means(title: str, setting: str, results: list[Result], target: float | None) -> list[str]:
    ratios = [result.ratio for result in results if result.ratio]
    if len(ratios) < 2:
        return []
    mean = figure_text(Figure("", statistics.geometric_mean(ratios), at_least=target))
    median = statistics.median(ratios)
    return [f"{title}, {setting}: geometric mean {mean}, median {median:.2f}x, of {len(ratios)} served cases"]


def _model_means(setting: str, results: list[Result]) -> list[str]:
    timed = [result for result in results if result.ratio]
    lines = [f"Headline models, {setting}: {len(timed)} of {len(results)} timed"]
    if timed:
        lines.append(f"  gems: {_statistics({label(result): result.ratio for result in timed})}")
    for column in dict.fromkeys(name for result in timed for name in result.others):
        both = [r for r in timed if isinstance(r.others.get(column), float) and r.others[column]]
        if both:
            theirs = _statistics({label(result): result.others[column] for result in both})
            ours = statistics.geometric_mean(result.ratio for result in both)
            lines.append(f"  {plain(column)}: {theirs}, on {len(both)} of them, where gems has {ours:.2f}x")
    if absent := [f"{label(result)} ({result.status})" for result in results if not result.ratio]:
        lines.append(f"  not in the means: {', '.join(absent)}")
    return lines


def _statistics(ratios: dict[str, float]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
    return f"geometric mean {mean:.2f}x, median {median:.2f}x, worst {ratios[worst]:.2f}x ({worst})"
