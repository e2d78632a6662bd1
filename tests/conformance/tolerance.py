"""How far a float result may be from the truth: about as far as stock's is. The truth is stock in fp64."""

from functools import cached_property

import torch

from .calls import convert, leaves
from .outcome import run

STOCK_ERRORS = 3
# fp64 has nothing wider to show stock's own error, so its allowance has to hold that as well.
ULPS = {torch.float64: 256, torch.float32: 4, torch.float16: 2, torch.bfloat16: 2}
INPUT_ULPS = 8
NUDGE = 2.0**-30
NUDGES = 4


def values_of(outcome):
    """Everything that a run produced, in a fixed order."""
    return [*leaves(outcome.result), *outcome.call.tensors, *outcome.gradients]


def _widen(leaf):
    if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
        return convert(leaf, torch.Tensor.double)
    return torch.float64 if isinstance(leaf, torch.dtype) and leaf.is_floating_point else leaf


class Truth:
    """A call's values in fp64, computed only if somebody asks."""

    def __init__(self, call, gradients, normalise):
        self.call, self.gradients, self.normalise = call, gradients, normalise

    def _run(self, call):
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            outcome = run(call.copy(), gradients=self.gradients)
        finally:
            torch.set_default_dtype(default)
        return None if outcome.error else values_of(self.normalise(outcome))

    @cached_property
    def _exact(self):
        return self._run(self.call.map_leaves(_widen))

    @cached_property
    def _nudged(self):
        generator = torch.Generator().manual_seed(0)

        def nudge(tensor):
            if not tensor.is_floating_point():
                return tensor
            # Towards zero, so that probabilities stay valid; the spread is that of a standard normal.
            noise = 12**0.5 * torch.rand(tensor.shape, dtype=torch.float64, generator=generator)
            return convert(tensor, lambda values: values * (1 - NUDGE * noise.to(tensor.device)))

        wide = self.call.map_leaves(_widen)
        return [self._run(wide.map_tensors(nudge)) for _ in range(NUDGES)]

    def value(self, position, stock):
        return _pick(self._exact, position, stock)

    def sensitivity(self, position, truth):
        """How much each element moves for a relative change of 1 in the inputs: large where terms cancel."""
        if self._exact is None:
            return torch.zeros_like(truth)
        moves = torch.stack([(_pick(values, position, truth) - truth).abs() for values in self._nudged])
        slopes = (moves / NUDGE).nan_to_num(0, 0, 0).amax(0)
        # A jump, such as floor's at an integer, is no slope and excuses nothing.
        return slopes.where(slopes < 1e5 * (truth.abs() + 1), 0)


def _pick(values, position, otherwise):
    value = values[position] if values and position < len(values) else None
    if isinstance(value, float):
        value = torch.tensor(value, dtype=torch.float64)
    if isinstance(value, torch.Tensor) and value.shape == otherwise.shape:
        return value.detach().cpu().double()
    return otherwise


def same(left, right):
    return (left == right) | ((left != left) & (right != right))


def nonzero_median(sizes):
    return sizes[sizes > 0].median()


def too_far(ours, stock, truth, position, *, ulps=None, elementwise=False, typical=nonzero_median):
    """Which elements of `ours` are wrong, and the true values.

    Errors are relative to an element's size plus the tensor's typical size, and stock's worst error
    counts for all elements. With `elementwise`, for values of wildly different sizes, each stands alone.
    """
    dtype, info = stock.dtype, torch.finfo(stock.dtype)
    ours, stock = ours.double(), stock.double()
    true = truth.value(position, stock)
    settled = same(ours, stock) | same(ours, true.to(dtype).double())
    finite = ours.isfinite() & stock.isfinite()
    centre = true.where(true.isfinite(), stock)

    scale = centre.abs().nan_to_num(0, 0, 0)
    stock_error = (stock - centre).abs().nan_to_num(0, 0, 0)
    if not elementwise and scale.any():
        scale = scale + typical(scale)
        relative = stock_error / scale
        # Where stock is far off, it took another branch than fp64 did: that is not rounding.
        stock_error = stock_error.maximum(relative.where(relative < info.eps**0.5, 0).max() * scale)
    smallest = info.tiny * (info.eps if dtype == torch.float16 else 1)
    allowed = STOCK_ERRORS * stock_error + (ulps or ULPS.get(dtype, 1)) * info.eps * scale + smallest

    error = (ours - centre).abs()
    wrong = ~settled & ~(finite & (error <= allowed))
    if wrong.any():
        accumulator_eps = min(info.eps, torch.finfo(torch.float32).eps)
        slopes = truth.sensitivity(position, true)
        wrong &= ~(finite & (error <= allowed + INPUT_ULPS * accumulator_eps * slopes))
    return wrong, true
