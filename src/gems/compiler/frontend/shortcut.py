"""Repeats a CPU launch without Triton's launcher.

On a GPU the launcher's time hides behind the kernel before. On a CPU it adds to every kernel, and
twice over when that kernel has just swept the launcher's code out of the caches. So the first launch
of each kind goes Triton's way, and leaves behind a few straight lines of Python for the next.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import index
from typing import Any

import torch
from triton import knobs
from triton.compiler import CompiledKernel

_MOST_SHORTCUTS = 16  # To a kernel. They are tried in turn.
_knobs = knobs.runtime

# `v` are a call's values and `first` those of the first call. No text of the user's goes in.
_SOURCE = """
def repeat(function, grid, args, kwargs):
    if len(args) != {positional} or [*kwargs] != keywords:
        return None
    [{values}] = *args, *kwargs.values(), *defaults
    if not ({guards}) or function.debug != debug[0] or knobs.debug != debug[1]:
        return None
    if callable(grid):
        grid = grid(dict(zip(names, [{arguments}])))
    {spans}
    kernel = program.overlapping if {overlaps} else program.separate
    sizes, header = lay_out(kernel, *map(index, grid))
    if header and (status := kernel.run(kernel.pack(header, {slots}))):
        kernel.fail(status, sizes)
    return compiled
"""
_SPAN = "storage = v{0}.untyped_storage(); start{0} = storage.data_ptr(); end{0} = start{0} + storage.nbytes()"


def launch(function: Any, run: Callable[..., Any], grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`run` is Triton's own way."""
    if _needs_triton(function):
        return run(function, *args, grid=grid, warmup=False, **kwargs)
    # Shortcuts are kept among Triton's caches, so that whoever clears those drops them.
    caches = function.device_caches["cpu"]
    if not caches[0] or (shortcuts := caches[1].get("shortcuts")) is None:
        shortcuts = caches[1]["shortcuts"] = []
    for repeat in shortcuts:
        if (compiled := repeat(function, grid, args, kwargs)) is not None:
            return compiled
    compiled = run(function, *args, grid=grid, warmup=False, **kwargs)
    has_room = isinstance(compiled, CompiledKernel) and len(shortcuts) < _MOST_SHORTCUTS
    if has_room and (repeat := _make_shortcut(function, compiled, args, kwargs)):
        shortcuts.append(repeat)
    return compiled


def _needs_triton(function: Any) -> Any:
    """Whether there is a hook to call, or a changed global to complain of."""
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
        return f"{same_type} and v{k} == first{k}" if kind in (int, float, str, tuple) else f"v{k} is first{k}"
    if kind in (torch.Tensor, torch.nn.Parameter):
        return f"{same_type} and v{k}.dtype is first{k} and v{k}.is_cpu"
    if kind is int:
        is_narrow = f"-2**31 <= v{k} < 2**31"
        size = is_narrow if -(2**31) <= value < 2**31 else f"-2**63 <= v{k} < 2**63 and not {is_narrow}"
        return f"{same_type} and v{k} != 1 and {size}"
    return same_type if kind in (float, bool, type(None)) else None


@lru_cache(1024)
def _lay_out(kernel: Any, x: int, y: int = 1, z: int = 1) -> tuple[tuple[int, int, int], bytes | None]:
    return (x, y, z), kernel.header((x, y, z)) if min(x, y, z) > 0 else None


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
    hazards = [(passed[a], passed[b]) for a, b in program.hazards]
    source = _SOURCE.format(
        positional=len(args),
        values=", ".join(f"v{k}" for k in range(len(values))),
        guards=" and ".join(guards) or "True",
        arguments=", ".join(f"v{k}" for k in places),
        spans="; ".join(map(_SPAN.format, {k for pair in hazards for k in pair})),
        overlaps=" or ".join(f"start{a} < end{b} and start{b} < end{a}" for a, b in hazards) or "False",
        slots=", ".join(f"v{k}.data_ptr()" if k in pointers else f"v{k}" for k in passed),
    )
    scope: dict[str, Any] = {
        "keywords": [*kwargs], "defaults": [*defaults.values()], "names": function.arg_names,
        "debug": (function.debug, _knobs.debug), "knobs": _knobs, "index": index, "lay_out": _lay_out,
        "program": program, "compiled": compiled,
    }  # fmt: skip
    for k, value in enumerate(values):
        scope |= {f"type{k}": type(value), f"first{k}": value.dtype if k in pointers else value}
    exec(source, scope)
    return scope["repeat"]
