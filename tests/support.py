"""Makes each hand-written case a line: `check(torch.add, make(3, 4), 2, served="add.Tensor")`."""

import pytest
import torch

import gems

from .conformance.calls import DTYPES, FLOATS, INTEGERS, Call, overload
from .conformance.compare import Rules, difference, first_line
from .conformance.outcome import TRANSFERS, asserts_on_device, run

__all__ = [
    "DEVICE",
    "DTYPES",
    "FLOATS",
    "INTEGERS",
    "Maker",
    "check",
    "check_raises",
    "fallbacks_of",
    "make",
    "needs",
    "tensor",
]

DEVICE = torch.device(gems.device())


class Maker:
    """Makes random tensors on the device under test, with the same values on every device."""

    def __init__(self, dtype=torch.float32):
        self.dtype, self.device = dtype, DEVICE

    def __call__(self, *shape, dtype=None, low=-9, high=9):
        """Uniform in [low, high). Unsigned values start at 0 at least; half of the booleans are true."""
        dtype = dtype or self.dtype
        unit = torch.rand(shape, dtype=torch.float64, device="cpu")
        if dtype == torch.bool:
            return (unit < 0.5).to(DEVICE)
        low = max(low, 0) if dtype == torch.uint8 else low
        values = low + unit * (high - low)
        return (values if dtype.is_floating_point or dtype.is_complex else values.floor()).to(DEVICE, dtype)

    def index(self, size, *shape):
        """int64 indices into a dimension of this size."""
        return self(*shape, dtype=torch.int64, low=0, high=size)


make = Maker()


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def needs(*names):
    """Marks a test to be skipped where torch lacks one of these overloads."""
    missing = [name for name in names if overload(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"torch {torch.__version__} lacks {missing}")


def fallbacks_of(calls):
    """Those that `gems.record()` counted, less copies to and from the host, which are no kernel's work."""
    return [fallback for fallback in calls.fallbacks if fallback not in TRANSFERS]


def _run_both(call, gradients=False):
    stock, copy = run(call.copy(), gradients=gradients), call.copy()
    with gems.use_gems(force=True), gems.record() as calls:
        return run(copy, gradients=gradients), stock, calls


def check(function, /, *args, served, grad=False, exact=False, fallbacks=(), rules=None, **kwargs):
    """Assert that `function(*args, **kwargs)` does on gems what it does on stock, and return gems' result.

    served: the overload, or several, that gems' kernels must have run.
    grad: compare gradients too, of the arguments that require them, or else of all float arguments.
    exact: floats must be equal, down to the sign of zero.
    fallbacks: overloads that may go to stock, or reasons for which any may. Any other fallback fails.
    rules: other fields of `compare.Rules`, such as `{"elementwise": True}` or `{"values": False}`.
    """
    __tracebackhide__ = True
    call = Call(function, args, kwargs).copy()
    if grad and not any(each.requires_grad for each in call.tensors):
        call = call.map_tensors(lambda each: each.requires_grad_(each.is_floating_point()))
    ours, stock, calls = _run_both(call, grad)
    if stock.error:
        raise stock.error
    if ours.error:
        raise ours.error
    if problem := difference(call, ours, stock, Rules(exact=exact, zero_signs=exact, **rules or {})):
        raise AssertionError(f"{call}: {problem}")
    if unexpected := [each for each in fallbacks_of(calls) if not set(each) & set(_names(fallbacks))]:
        raise AssertionError(f"{call} fell back: {unexpected}")
    if missing := [name for name in _names(served) if not calls.handled[name]]:
        raise AssertionError(f"{call}: gems served {sorted(calls.handled)}, but not {missing}")
    return ours.result


def check_raises(function, /, *args, **kwargs):
    """Assert that stock raises, and that gems raises the same type and message. Returns the error."""
    __tracebackhide__ = True
    call = Call(function, args, kwargs)
    if asserts_on_device(call):
        pytest.skip("bad data trips a device-side assertion, which would end every later test")
    ours, stock, _ = _run_both(call)
    if stock.error is None:
        raise AssertionError(
            f"{call}: stock does not raise" + (f"; gems: {first_line(ours.error)}" if ours.error else "")
        )
    if problem := difference(call, ours, stock, Rules()):
        raise AssertionError(f"{call}: {problem}")
    return ours.error


def _names(names):
    return [names] if isinstance(names, str) else names
