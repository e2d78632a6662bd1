"""Writes default rules as TOML, in the format of docs/default-rules.md."""

import json
import math
import statistics
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from ....backends.backend import Backend
from ....backends.defaults import VERSION
from ....backends.tables import features_of
from ....dispatch.catalogue import operators_of
from ....dispatch.registry import Operator
from ....interop.torch_internals import type_of
from .fitting import Fit, Range, Region

_LINE_LENGTH = 110
# The features of a CPU that change which side wins.
_TELLING_FEATURES = ("amd", "intel", "neon", "avx2", "avx512", "avx512bf16", "amx-bf16")
# Rules are trusted up to this many times the threads that they were measured with.
_THREAD_REACH = 4

Table = dict[str, Any]


def render_fits(backend: Backend, fits: Mapping[str, Fit], most_threads: int, heading: str) -> str:
    """For each family the regions that win, and then a rule that leaves the rest of what was measured."""
    reach = Range(1, _THREAD_REACH * most_threads) if backend.is_cpu else None
    parts = []
    for family, fit in fits.items():
        for region, speedups in fit.wins:
            figures = f"median {statistics.median(speedups):.2f}x, least {min(speedups):.2f}x"
            table = _table(backend, region, reach) | {"serve": True}
            parts.append(render_rule(table, f"{family}: {len(speedups)} calls, {figures}"))
        rest = Region({fact: fit.measured.texts[fact] for fact in ("overload", "dtype")})
        parts.append(render_rule(_table(backend, rest, reach) | {"serve": False}, f"{family}: all else"))
    features = features_of(backend)
    only_on = (
        [each for each in _TELLING_FEATURES if each in features] if backend.is_cpu else backend.features()
    )
    return render_file(heading, sorted(only_on), parts)


def render_file(heading: str, only_on: list[str], rules: Iterable[str]) -> str:
    lines = [_comment(heading), _line("version", VERSION), *([_line("only_on", only_on)] if only_on else [])]
    return "\n\n".join(["\n".join(lines), *rules]) + "\n"


def render_rule(table: Table, comment: str = "") -> str:
    lines = ["[[rule]]", *(_line(key, value) for key, value in table.items())]
    return "\n".join([_comment(comment), *lines] if comment else lines)


def with_other_forms(backend: Backend, overloads: Iterable[str]) -> list[str]:
    """An overload's in-place and `out=` forms run the same kernels, so they share its rules."""
    operators = operators_of(backend)
    wanted = {_signature(operators[name]) for name in overloads}
    ops = {op for op, *_ in wanted}
    return sorted(name for name, each in operators.items() if _op(each) in ops and _signature(each) in wanted)


def _op(operator: Operator) -> str:
    return operator.name.partition(".")[0].removesuffix("_")


def _signature(operator: Operator) -> tuple[str, ...]:
    return _op(operator), *(type_of(each) for each in operator.arguments if not each.is_out)


def _table(backend: Backend, region: Region, reach: Range | None) -> Table:
    texts, ranges = dict(region.texts), dict(region.ranges)
    if reach:
        least, most = ranges.get("threads", reach)
        ranges["threads"] = Range(max(least, reach.least), min(most, reach.most))
    ops, dtypes = with_other_forms(backend, texts.pop("overload")), sorted(texts.pop("dtype"))
    when = {fact: sorted(values) for fact, values in texts.items()} | dict(sorted(ranges.items()))
    return {"ops": ops, "dtypes": dtypes, **({"when": when} if when else {})}


def _comment(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), _LINE_LENGTH, initial_indent="# ", subsequent_indent="# ")


def _line(key: str, value: Any) -> str:
    line = f"{key} = {_toml(value)}"
    if len(line) <= _LINE_LENGTH or not isinstance(value, list):
        return line
    items = textwrap.fill(_toml(value)[1:-1] + ",", _LINE_LENGTH - 4, break_on_hyphens=False)
    return f"{key} = [\n{textwrap.indent(items, '    ')}\n]"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return "inf" if value == math.inf else json.dumps(value)
