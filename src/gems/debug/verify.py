"""`gems.verify()`: each op runs twice, and the first on which gems and torch differ raises.

Inside the block torch is stock, and gems' kernels run beside it on copies of the arguments. So the
reference owes nothing to gems, and the program goes on with torch's results and random numbers.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from ..backends.backend import Backend
from ..dispatch.catalogue import operators_of
from ..dispatch.choice import Devices, selection
from ..dispatch.entry import make_entry
from ..dispatch.names import Names
from ..dispatch.planning import Planning
from ..dispatch.registry import Operator, name_for
from ..dispatch.switch import disable, registered_ops, use_gems
from ..interop import torch_internals
from ..userfiles import StrPath
from .calls import Call, RandomState
from .differences import Outcome, Tolerance, first_difference
from .reproduction import VerificationError

_UNINITIALISED = ("empty", "new_empty", "_empty", "resize")


class _Declined(NamedTuple):
    reason: str


@dataclass
class Verified:
    """Calls by overload."""

    compared: Counter[str] = field(default_factory=Counter)
    layout_only: Counter[str] = field(default_factory=Counter)  # random or uninitialised values


@contextmanager
def verify(
    only: Names = None,
    unused: Names = None,
    *,
    devices: Devices = None,
    rtol: float | None = None,
    atol: float | None = None,
    folder: StrPath | None = None,
) -> Iterator[Verified]:
    """Checks the ops that are enabled, or all if none are, at every size. Comparing no call is an error.

    `only`, `unused` and `devices` are as in `enable`. `folder` is where to put the reproducing script.
    """
    mode = _Verifier(selection(only, unused, devices), only is None, Tolerance(rtol, atol), folder)
    mode.take_over_enabled_ops()
    with use_gems(only=()), mode:
        yield mode.verified
    if not (mode.verified.compared or mode.verified.layout_only):
        raise VerificationError.of_empty_block(mode.declined)


class _Verifier(torch_internals.DispatchMode):
    def __init__(
        self,
        selection: dict[Backend, set[str]],
        follows_enable: bool,
        tolerance: Tolerance,
        folder: StrPath | None,
    ) -> None:
        super().__init__()
        self.selection, self.follows_enable = selection, follows_enable
        self.tolerance, self.folder = tolerance, folder
        self.enabled: set[str] | None = None
        self.verified = Verified()
        self.declined: dict[str, str] = {}  # an overload's latest reason

    def take_over_enabled_ops(self) -> bool:
        names = registered_ops()
        if names and self.follows_enable:
            self.enabled = set(names)
        return bool(names)

    def __torch_dispatch__(self, overload: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.take_over_enabled_ops():  # `enable` was called inside the block
            disable()
        call = Call(overload, args, kwargs or {})
        if torch_internals.is_composite_implicit(overload):
            with self:  # Under inference_mode, no autograd layer has taken it apart.
                return overload.decompose(*call.args, **call.kwargs)
        name = name_for(overload)
        if overload.namespace == "aten" and (self.enabled is None or name in self.enabled):
            for backend, names in self.selection.items():
                if name in names and call.is_plain() and call.device().type == backend.device_type:
                    return self._run_both(call, _entry(operators_of(backend)[name], backend))
        return call.run()

    def _run_both(self, call: Call, entry: Callable[..., Any]) -> Any:
        before, ours = call.copy() if call.written() else call, call.copy()
        state = RandomState(call)
        actual = Outcome.of(ours, lambda: entry(*ours.args, **ours.kwargs))
        state.restore()
        name = name_for(call.overload)
        if isinstance(actual.result, _Declined):
            self.declined[name] = actual.result.reason
            return call.run()
        expected = Outcome.of(call, call.run)

        has_values = not (name.startswith(_UNINITIALISED) or state.has_changed())
        (self.verified.compared if has_values else self.verified.layout_only)[name] += 1
        if difference := first_difference(actual, expected, before, self.tolerance if has_values else None):
            raise VerificationError.of(before, difference, self.tolerance, self.folder) from actual.error
        if expected.error:
            raise expected.error
        return expected.result


@cache
def _entry(operator: Operator, backend: Backend) -> Callable[..., Any]:
    return make_entry(Planning(operator, backend), lambda reason, *_: _Declined(reason))
