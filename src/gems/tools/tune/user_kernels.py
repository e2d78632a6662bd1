"""Gives a user's kernel a tile table, so that it is tuned and looked up as gems' own are."""

import copy
import hashlib
import os
import warnings
from typing import Any, TypeAlias

import torch
from triton import Config
from triton.runtime import Autotuner, Heuristics, JITFunction

from ...backends import tiles
from ...backends.backend import Backend
from ...backends.selection import backend_for
from ...backends.tiles import Tiles
from ...backends.tuned import is_tunable

Kernel: TypeAlias = JITFunction | Autotuner | Heuristics

_PREFIXES = ("BLOCK", "TILE", "GROUP", "num_warps", "num_stages")
_TRITON_DEFAULTS = {"num_warps": 4, "num_stages": 3}


class PrunedTilesWarning(UserWarning):
    """A kernel's `early_config_prune` rules out the tiles that it was to be launched with."""


def tunable(kernel: Kernel) -> Kernel:
    """Goes above Triton's decorators. A launch then uses the stored tiles for its shapes, if there are any.

    The tiles are the keyword arguments named BLOCK*, TILE*, GROUP*, `num_warps` and `num_stages`; under
    `triton.autotune`, those of its configs. A grid that depends on them must be a function of the arguments.
    """
    if not (layers := layers_of(kernel)):
        raise TypeError(f"gems.tunable takes a @triton.jit function, not {kernel!r}")
    # Tiles change where they enter the launch, so that the heuristics below see the new ones.
    entrance = autotuner_of(kernel) or kernel
    if not isinstance(entrance.run, _TunedLaunch):
        launch = _AutotunedLaunch if isinstance(entrance, Autotuner) else _TunedLaunch
        entrance.run = launch(entrance, layers[-1])
    return kernel


def layers_of(kernel: object) -> list[Kernel]:
    """What its decorators made, from the outermost to `triton.jit`'s. Empty if it is no kernel."""
    layers = []
    while isinstance(kernel, Autotuner | Heuristics):
        layers.append(kernel)
        kernel = kernel.fn
    return [*layers, kernel] if isinstance(kernel, JITFunction) else []


def autotuner_of(kernel: Kernel) -> Autotuner | None:
    return next((layer for layer in layers_of(kernel) if isinstance(layer, Autotuner)), None)


def table_of(kernel: Kernel) -> str:
    function = layers_of(kernel)[-1].fn
    return f"{os.path.basename(function.__code__.co_filename)}:{function.__name__}"


def is_tunable_twice(kernel: Kernel) -> bool:
    return sum(isinstance(layer.run, _TunedLaunch) for layer in layers_of(kernel)) > 1


def with_tiles(config: Config, chosen: Tiles) -> Config:
    changed = copy.copy(config)
    changed.kwargs = {name: chosen.get(name, value) for name, value in config.kwargs.items()}
    changed.num_warps = chosen.get("num_warps", config.num_warps)
    changed.num_stages = chosen.get("num_stages", config.num_stages)
    return changed


class _TunedLaunch:
    """Stands in for the method `run` of a kernel whose tiles are keyword arguments of its launches."""

    def __init__(self, kernel: Kernel, function: JITFunction) -> None:
        self.kernel, self.table = kernel, table_of(kernel)
        self.source = hashlib.sha256(function.src.encode()).hexdigest()[:12]  # An edit retires the entries.

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        given = dict(zip(self.kernel.arg_names, arguments, strict=False)) | named
        tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
        if not tensors:
            return self.run_as_written(*arguments, **named)
        first = next(iter(tensors.values()))
        backend = backend_for(first.device)
        facts: dict[str, int | str] = {"source": self.source, "dtype": str(first.dtype)}
        facts |= {f"{name}[{dim}]": size for name, x in tensors.items() for dim, size in enumerate(x.shape)}
        facts |= self.more_facts(given)
        chosen = own = self.own_tiles(backend, named)
        for adjust in tiles.adjusters:
            chosen = adjust(backend, self.table, facts, chosen)
        if chosen is own:  # An adjuster that has no entry returns its argument.
            return self.run_as_written(*arguments, **named)
        return self.run_with(chosen, arguments, named)

    def more_facts(self, given: dict[str, Any]) -> dict[str, int | str]:
        return {}

    def own_tiles(self, backend: Backend, named: dict[str, Any]) -> Tiles:
        return ({} if backend.is_cpu else _TRITON_DEFAULTS) | {
            name: value for name, value in named.items() if name.startswith(_PREFIXES) and is_tunable(value)
        }

    def run_with(self, chosen: Tiles, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self.run_as_written(*arguments, **named | chosen)

    def run_as_written(self, /, *arguments: Any, **named: Any) -> Any:
        # Looked up for each launch, because `debug.show_launches` replaces the method for a while.
        return type(self.kernel).run(self.kernel, *arguments, **named)


class _AutotunedLaunch(_TunedLaunch):
    """Stored tiles change the first config, and take the place of Triton's search."""

    def __init__(self, kernel: Autotuner, function: JITFunction) -> None:
        super().__init__(kernel, function)
        self.first, *others = kernel.configs
        self.tiles = {
            name: value
            for name, value in self.first.kwargs.items()
            if is_tunable(value)
            and (name.startswith(_PREFIXES) or any(each.kwargs.get(name) != value for each in others))
        }

    def more_facts(self, given: dict[str, Any]) -> dict[str, int | str]:
        key = {name: given[name] for name in self.kernel.keys if name in given}
        return {
            f"key {name}": value if type(value) is int else str(value)
            for name, value in key.items()
            if isinstance(value, int | float | str | None)
        }

    def own_tiles(self, backend: Backend, named: dict[str, Any]) -> Tiles:
        options = () if backend.is_cpu else _TRITON_DEFAULTS
        return self.tiles | {name: getattr(self.first, name) for name in options}

    def run_with(self, chosen: Tiles, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        autotuner, config = self.kernel, with_tiles(self.first, chosen)
        positional = dict(zip(autotuner.arg_names, arguments, strict=False))
        if (prune := autotuner.early_config_prune) and config not in prune([config], positional, **named):
            message = f"early_config_prune of {self.table} rules out {chosen}, so Triton chooses the tiles"
            warnings.warn(message, PrunedTilesWarning, stacklevel=4)
            return self.run_as_written(*arguments, **named)
        autotuner.best_config = config
        if config.pre_hook:
            config.pre_hook(positional | named | config.all_kwargs())
        return autotuner.fn.run(*arguments, **named, **config.all_kwargs())
