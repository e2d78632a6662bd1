"""Spares `triton.autotune` the configs that are not worth timing on a CPU."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from triton.compiler.errors import CompilationError
from triton.runtime import Autotuner

from .gpu_options import IGNORED_OPTIONS
from .routing import is_cpu_active


def _takes_the_first() -> bool:
    choice = os.environ.get("GEMS_AUTOTUNE", "").strip().lower() or "fastest"
    if choice not in ("fastest", "first"):
        raise ValueError(f"GEMS_AUTOTUNE is {choice!r}; it must be fastest or first")
    return choice == "first"


def _distinct(tuner: Any, configs: list[Any]) -> list[Any]:
    """The first of each group of configs that differ only in ignored options."""
    ignored = IGNORED_OPTIONS - {*tuner.arg_names}  # A kernel may take `num_stages` as an argument too.
    kept, seen = [], []
    for config in configs:
        # With their types, since 1, 1.0 and True make different kernels. They need not be hashable.
        values = {name: (type(v), v) for name, v in config.all_kwargs().items() if name not in ignored}
        if (effect := (values, config.pre_hook)) not in seen:
            seen.append(effect)
            kept.append(config)
    return kept


def _first_that_compiles(tuner: Any, configs: list[Any], kwargs: dict[str, Any]) -> Any:
    errors = []
    for config in configs:
        given = {**kwargs, **config.all_kwargs()}
        if config.pre_hook:  # It may set a descriptor's block shape, which is part of the signature.
            config.pre_hook({**tuner.nargs, **given})
        try:
            tuner.fn.run(*tuner.nargs.values(), **{"grid": None, **given, "warmup": True})
        except CompilationError as error:
            errors.append(error)
        else:
            return config
    raise errors[0]


def _narrowing(prune_configs: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    @wraps(prune_configs)
    def narrowed(self: Any, kwargs: dict[str, Any]) -> list[Any]:
        configs = prune_configs(self, kwargs)
        self.has_one_cpu_config = False
        if not is_cpu_active():
            return configs
        configs = _distinct(self, configs)
        if _takes_the_first() and len(configs) > 1:
            configs = [_first_that_compiles(self, configs, kwargs)]
        self.has_one_cpu_config = len(configs) == 1
        return configs

    return narrowed


def _unless_alone(bench: Callable[..., list[float]]) -> Callable[..., list[float]]:
    """Triton 3.6 times even a config that has no rival."""

    @wraps(bench)
    def timed(self: Any, /, *args: Any, **kwargs: Any) -> list[float]:
        return [0.0] * 3 if getattr(self, "has_one_cpu_config", False) else bench(self, *args, **kwargs)

    return timed


def narrow_configs() -> None:
    Autotuner.prune_configs = _narrowing(Autotuner.prune_configs)
    Autotuner._bench = _unless_alone(Autotuner._bench)
