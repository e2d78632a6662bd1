"""Repeats a CPU launch without Triton's launcher.

On a GPU the launcher's time hides behind the kernel before. On a CPU it adds to every kernel, and
twice over when that kernel has just swept the launcher's code out of the caches. So the first launch
of each kind goes Triton's way, and leaves behind a few straight lines of Python for the next.
"""

from collections.abc import Callable
from operator import index
from typing import Any

import torch
from triton import knobs
from triton.compiler import CompiledKernel

from ...compiler import checking

_MOST_SHORTCUTS = 16  # To a kernel. They are tried in turn.
_MOST_GRIDS = 256
_knobs = knobs.runtime

# `v` are a call's values and `first` those of the first call. No text of the user's goes in.
_SOURCE = """
def repeat(function, grid, args, kwargs):
    if len(args) != {count} or [*kwargs] != keywords:
        return None
    [{by_position}], [{by_keyword}] = args, kwargs.values()
    if not ({guards}) or function.debug != own_debug or knobs.debug != global_debug:
        return None
    {spans}
    if ({overlaps}) is not {overlapped}:
        return None
    if callable(grid):
        grid = grid(dict(zip(names, [{arguments}])))
    sizes, header = layouts[tuple(grid)]
    if header and (status := kernel.run(kernel.pack(header, {slots}))):
        kernel.fail(status, sizes)
    return compiled
"""
_SPAN = (
    "storage = v{0}.untyped_storage(); start{0} = storage.data_ptr(); end{0} = start{0} + storage.nbytes()"
)


def launch(
    function: Any, run: Callable[..., Any], grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`run` is Triton's own way."""
    if _needs_triton(function):
        return run(function, *args, grid=grid, warmup=False, **kwargs, **_checked_options(function))
    # Shortcuts are kept among Triton's caches, so that whoever clears those drops them.
    caches = function.device_caches["cpu"]
    if not caches[0] or (shortcuts := caches[1].get("shortcuts")) is None:
        shortcuts = caches[1]["shortcuts"] = []
    for repeat in shortcuts:
        if (compiled := repeat(function, grid, args, kwargs)) is not None:
            return compiled
    compiled = run(function, *args, grid=grid, warmup=False, **kwargs, **_checked_options(function))
    has_room = isinstance(compiled, CompiledKernel) and len(shortcuts) < _MOST_SHORTCUTS
    if has_room and (repeat := _make_shortcut(function, compiled, args, kwargs)):
        shortcuts.append(repeat)
    return compiled


def _checked_options(function: Any) -> dict[str, str]:
    """A fault names its file, and Triton's cache would give a copy of a kernel the original's."""
    return {"source_file": function.fn.__code__.co_filename} if checking.is_requested() else {}


def _needs_triton(function: Any) -> Any:
    """Whether Triton's launcher has work to do: a hook to call, or a changed global to raise an error for."""
    for (name, _), (value, scope) in function.used_global_vals.items():
        if name not in scope or scope[name] != value:
            return True
    enter, leave = _knobs.launch_enter_hook, _knobs.launch_exit_hook
    return (
        function.pre_run_hooks
        or _knobs.add_stages_inspection_hook
        or getattr(enter, "calls", enter)
        or getattr(leave, "calls", leave)
    )


def _guard(k: int, value: Any, is_constant: bool) -> str | None:
    """True of the values that Triton compiles the same kernel for; None if that is not simple to tell."""
    kind, same_type = type(value), f"type(v{k}) is type{k}"
    if is_constant or (kind is int and value == 1):
        return (
            f"{same_type} and v{k} == first{k}" if kind in (int, float, str, tuple) else f"v{k} is first{k}"
        )
    if kind in (torch.Tensor, torch.nn.Parameter):
        return f"{same_type} and v{k}.dtype is first{k} and v{k}.is_cpu"
    if kind is int:
        is_narrow = f"-2**31 <= v{k} < 2**31"
        size = is_narrow if -(2**31) <= value < 2**31 else f"-2**63 <= v{k} < 2**63 and not {is_narrow}"
        return f"{same_type} and v{k} != 1 and {size}"
    return same_type if kind in (float, bool, type(None)) else None


class _Layouts(dict):
    """For each grid, its three sizes and the header of its launch; no header if it is empty."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def __missing__(self, grid: tuple[Any, ...]) -> Any:
        if len(self) > _MOST_GRIDS:
            self.clear()
        given = tuple(map(index, grid))
        sizes = (given[0], *given[1:], 1, 1)[:3]
        self[given] = layout = sizes, self.kernel.header(sizes) if min(sizes) > 0 else None
        return layout


def _make_shortcut(function: Any, compiled: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not compiled.run.is_flat or len(args) > len(function.params):
        return None
    given = dict(zip(function.arg_names, args, strict=False)) | kwargs
    defaults = {p.name: p.default for p in function.params if p.name not in given}
    names, values = [*given, *defaults], [*given.values(), *defaults.values()]
    variables = {p.name for p in function.params if not p.is_constexpr}
    guards: list[Any] = [_guard(k, values[k], name not in variables) for k, name in enumerate(names)]
    if None in guards:
        return None

    program, places = compiled.function, [names.index(name) for name in function.arg_names]
    passed = [places[k] for k in compiled.run.passed]
    pointers = [passed[k] for k in program.pointers]
    if not all(isinstance(values[k], torch.Tensor) for k in pointers):
        return None
    kernel = program.bind([values[k] for k in passed])
    if kernel.is_checked:
        return None
    hazards = [(passed[a], passed[b]) for a, b in program.hazards]
    source = _SOURCE.format(
        count=len(args),
        by_position=", ".join(f"v{k}" for k in range(len(args))),
        by_keyword=", ".join(f"v{k}" for k in range(len(args), len(given))),
        guards=" and ".join(guards[: len(given)]) or "True",
        arguments=", ".join(f"v{k}" for k in places),
        spans="; ".join(map(_SPAN.format, {k for pair in hazards for k in pair})),
        overlaps=" or ".join(f"start{a} < end{b} and start{b} < end{a}" for a, b in hazards) or "False",
        overlapped=kernel is not program.separate,
        slots=", ".join(f"v{k}.data_ptr()" if k in pointers else f"v{k}" for k in passed),
    )
    scope: dict[str, Any] = {
        "keywords": [*kwargs], "names": function.arg_names, "own_debug": function.debug,
        "global_debug": _knobs.debug, "knobs": _knobs, "layouts": _Layouts(kernel), "kernel": kernel,
        "compiled": compiled, **{f"v{k}": values[k] for k in range(len(given), len(values))},
    }  # fmt: skip
    for k, value in enumerate(values):
        scope |= {f"type{k}": type(value), f"first{k}": value.dtype if k in pointers else value}
    exec(source, scope)
    return scope["repeat"]
