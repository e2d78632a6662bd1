"""What a run found, and the file that stores it."""

import math
import statistics
import types
import typing
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass
from typing import Any, Literal

from gems.tools.timing import Times
from gems.userfiles import FileError, read_document, write_document

FORMAT, VERSION = "gems-benchmarks", 2
# A word of a variant, and the mode that it stands for. An op's variant has none under `force=True`.
MODES = {"plain": "enable()", "force": "force=True", "patch": "patch only", "backend": "compiled"}


@dataclass(frozen=True)
class Figure:
    """A further measurement of a case, and its target if it has one."""

    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_missed(self) -> bool:
        return self.value < (self.at_least or 0) or self.value > (self.at_most or math.inf)


@dataclass
class Result:
    name: str
    family: str
    shape: str
    dtype: str
    variant: str = ""
    status: Literal["ok", "fallback", "skipped", "wrong", "error"] = "ok"
    note: str = ""
    gems: Times | None = None
    stock: Times | None = None
    ratio: float | None = None  # stock's time over gems': above 1, gems is faster
    spread: float | None = None
    target: float | None = None
    ceiling: Literal["bandwidth", "flops"] | None = None
    share_of_ceiling: float | None = None
    figures: list[Figure] = field(default_factory=list)
    others: dict[str, float | str] = field(default_factory=dict)  # column -> ratio to stock, or why not

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.name, self.shape, self.dtype, self.variant

    @property
    def mode(self) -> str:
        """How gems was switched on. A user's own kernel needs no switch."""
        if self.family == "textbook" or self.name.startswith("compile_"):
            return "own kernel"
        return next((MODES[word] for word in self.variant.split() if word in MODES), MODES["force"])

    @property
    def is_below_target(self) -> bool:
        return self.ratio is not None and self.ratio < (self.target or 0)

    def failed(self, status: Literal["fallback", "skipped", "wrong", "error"], note: str) -> "Result":
        self.status, self.note, self.ratio = status, note, None
        return self


@dataclass
class Run:
    machine: dict[str, str]
    command: str
    results: list[Result]


def ratio_and_spread(theirs: list[float], ours: list[float]) -> tuple[float, float]:
    """The median of the rounds' ratios, and half their interquartile range as a share of it."""
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    low, _, high = statistics.quantiles(ratios, method="inclusive") if ratios[1:] else ratios * 3
    # The middle two meet geometrically: a round that is 4x and one that is 1/4 make 1.
    median = math.sqrt(statistics.median_low(ratios) * statistics.median_high(ratios))
    return median, (high - low) / 2 / median


def save(run: Run, path: str) -> None:
    write_document(path, FORMAT, VERSION, asdict(run))


def load(path: str) -> Run:
    document = read_document(path, FORMAT, VERSION)
    try:
        run: Run = _typed(document, Run, "")
    except ValueError as error:
        raise FileError(path, str(error)) from None
    if len({result.key for result in run.results}) < len(run.results):
        raise FileError(path, "two results have the same name, shape, dtype and variant")
    return run


def _typed(value: Any, kind: Any, place: str) -> Any:
    """`value` from JSON as the annotation `kind`. Unknown keys are passed over."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if value is None and types.NoneType in inner:
            return None
        return _typed(value, str if isinstance(value, str) and str in inner else inner[0], place)
    if is_dataclass(kind) and isinstance(value, dict):
        known = {}
        for each in fields(kind):
            if each.name in value:
                known[each.name] = _typed(value[each.name], each.type, f"{place}.{each.name}".lstrip("."))
            elif each.default is MISSING and each.default_factory is MISSING:
                raise ValueError(f'{place or "the file"} lacks "{each.name}"')
        return kind(**known)  # type: ignore[operator]
    if origin is list and isinstance(value, list):
        return [_typed(item, inner[0], f"{place}[{position}]") for position, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _typed(item, inner[1], f"{place}[{key!r}]") for key, item in value.items()}
    if kind is float and type(value) in (int, float) and 0 <= value < 1e100:
        return float(value)
    if (kind is str and isinstance(value, str)) or (origin is Literal and value in inner):
        return value
    expected = {float: "a number from 0 up", str: "text", list: "a list", Literal: f"one of {inner}"}
    raise ValueError(f"{place} must be {expected.get(origin or kind, 'an object')}, not {repr(value)[:40]}")
