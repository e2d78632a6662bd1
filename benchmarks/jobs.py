"""Turns what the user asked for into jobs: a case, a shape, a dtype and a thread count."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from gems.tools.shapes import Shape, format_dtype, format_shape, parse_dtype, parse_shape
from gems.userfiles import FileError, UserError, read_lines

from . import cases
from .case import AnyCase, Case
from .results import Result

MOST_SHAPES = 1000
GROWTH = 10


@dataclass(frozen=True)
class Job:
    name: str
    family: str
    shape: Shape
    dtype: torch.dtype
    threads: int | None = None
    is_grown: bool = False

    def result(self, *variant: str) -> Result:
        threads = [f"threads={self.threads}"] if self.threads else []
        label = " ".join([*variant, *threads, *[f"{GROWTH}x"] * self.is_grown])
        return Result(self.name, self.family, format_shape(self.shape), format_dtype(self.dtype), label)


@dataclass(frozen=True)
class Settings:
    device: torch.device
    rounds: int
    seconds: float  # for one side in one round
    budget: float  # seconds for timing one model
    force: bool = True
    compile: bool = False
    backend: bool = False  # Models are also compiled with gems' own back end.


def read_shapes(path: str) -> list[tuple[str | None, Shape]]:
    """A line is a shape, with the name of a case before it if it is for that case alone."""
    shapes: list[tuple[str | None, Shape]] = []
    for number, line in read_lines(path, max_bytes=2**20):
        if not (line := line.strip(" \t,;\"'")):
            continue
        named = re.match(r"([A-Za-z_][\w.]*)[\s\"']*[,;:|]?[\s\"']*(.*)", line)
        if named and named[2].startswith((",", ";")):
            raise FileError(path, "a size is missing after the name", number)
        try:
            name = cases.find(named[1])[1].name if named else None
            shapes.append((name, parse_shape(named[2] if named else line)))
        except UserError as error:
            raise FileError(path, str(error), number) from None
        if len(shapes) > MOST_SHAPES:
            raise FileError(path, f"more than {MOST_SHAPES} shapes", number)
    if not shapes:
        raise FileError(path, "no shape in the file; write one a line, such as `softmax 1024x768`")
    return shapes


def select(
    device: torch.device,
    mode: str,
    ops: Sequence[str] = (),
    families: Sequence[str] = (),
    dtypes: Sequence[torch.dtype] = (),
    shapes: Sequence[tuple[str | None, Shape]] = (),
) -> list[Job]:
    if not ops and not families and all(name for name, _ in shapes):
        ops = [name for name, _ in shapes if name]
    chosen = [cases.find(name) for name in ops]
    chosen += [(family, case) for family in families for case in cases.family(family)]
    if not chosen:
        everything = [(family, case) for family in cases.FAMILIES[:-1] for case in cases.family(family)]
        chosen = [(family, case) for family, case in everything if case.quick or mode == "full"]

    jobs = []
    for family, case in chosen:
        is_op = isinstance(case, Case)  # a model has one dtype and its own shapes
        own_shapes = case.shapes.listed(device, mode)
        if shapes:
            own_shapes = [
                shape for name, shape in shapes if is_op and name in (None, case.name) and takes(case, shape)
            ]
        for dtype in dtypes if dtypes and is_op else _own_dtypes(case, device, mode):
            jobs += [Job(case.name, family, shape, dtype) for shape in own_shapes]
    for name, shape in shapes:
        is_for_another_case = name and name not in {case.name for _, case in chosen}
        if not is_for_another_case and not any(
            job.shape == shape and name in (None, job.name) for job in jobs
        ):
            raise UserError(f"no chosen case takes the shape {format_shape(shape)}; --list shows examples")
    if not jobs:
        raise UserError(f"nothing to run: no chosen case has a shape for the device {device.type}")
    return list(dict.fromkeys(jobs))


def with_scaling(jobs: list[Job], threads: Sequence[int], grow: bool) -> list[Job]:
    """Each job at every thread count, and again with its first size ten times as large."""
    scaled = []
    for job in (replace(job, threads=count) for job in jobs for count in threads or [None]):
        scaled.append(job)
        if grow and job.family not in ("headline", "models", "startup", "tiny"):
            scaled.append(replace(job, shape=(GROWTH * job.shape[0], *job.shape[1:]), is_grown=True))
    return scaled


def _own_dtypes(case: AnyCase, device: torch.device, mode: str) -> list[torch.dtype]:
    quick, _, rest = case.dtypes.on(device).partition("|")
    return [parse_dtype(word) for word in (quick if mode == "quick" else f"{quick} {rest}").split()]


def takes(case: Case, shape: Shape) -> bool:
    try:
        inspect.signature(case.inputs).bind(None, *shape)
    except TypeError:
        return False
    return True
