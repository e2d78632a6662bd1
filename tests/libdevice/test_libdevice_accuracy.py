"""The approximate functions keep to the errors that the manual states."""

import inspect

import mpmath as mp
import numpy as np
import pytest
from scipy import special
from triton.language.extra import libdevice

from gems.interop.triton_backend import libdevice as cpu

from .harness import FLOATS, assert_identical, run
from .manual import CPU_PART, ULP_BOUNDS, names_in
from .references import REFERENCES, error, samples, worst_error


@pytest.mark.quick
def test_every_function_of_triton_exists_and_is_documented():
    names = {name for name, _ in inspect.getmembers(libdevice, inspect.isfunction)}
    assert len(names) >= 197
    assert names - set(vars(cpu)) == set()
    assert names - names_in(CPU_PART) == set()
    assert set(ULP_BOUNDS) == {*REFERENCES, "jn", "yn"}


@pytest.mark.parametrize("precision", FLOATS)
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.quick] * (n == "exp")) for n in REFERENCES]
)
def test_error_is_within_the_documented_bound(name, precision, mode):
    count = 2000 if mode == "full" else 120
    ulps, where = worst_error(name, FLOATS[precision], count, lambda operands: run([name], operands)[0])
    assert ulps <= ULP_BOUNDS[name][precision], where


@pytest.mark.parametrize(
    "name", ["sin", "cos", "exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "erf", "erfinv"]
)
def test_inline_functions_across_all_of_fp32(name, mode):
    """fp64 is exact enough to be the reference here, which allows a million points."""
    step = 211 if mode == "full" else 4099
    x = np.arange(0, 1 << 32, step, dtype=np.uint32).view(np.float32)
    (actual,) = run([name], [x])
    with np.errstate(all="ignore"):
        exact = getattr(special if "erf" in name else np, name)(x.astype(np.float64))
        nearest = exact.astype(np.float32)
        is_finite = np.isfinite(nearest)
        ulps = np.abs(actual - exact)[is_finite] / np.spacing(np.abs(nearest[is_finite]).clip(max=3e38))
    assert ulps.max() <= ULP_BOUNDS[name]["fp32"]
    np.testing.assert_array_equal(actual[~is_finite], nearest[~is_finite])


@pytest.mark.parametrize("precision", FLOATS)
@pytest.mark.parametrize(("name", "exact"), [("jn", mp.besselj), ("yn", mp.bessely)])
def test_bessel_functions_of_any_order(name, exact, precision):
    random = np.random.default_rng(0)
    orders, x = random.integers(0, 9, 40, np.int32), random.uniform(0.1, 30, 40).astype(FLOATS[precision])
    x[:3], orders[:3] = [0, np.inf, np.nan], 2
    with mp.workprec(100):
        expected = [0.0 if name == "jn" else -np.inf, 0.0, np.nan]
        expected += [exact(int(n), float(v)) for n, v in zip(orders[3:], x[3:], strict=True)]
    (actual,) = run([name], [orders, x])
    assert (
        max(error(*pair, floor=1) for pair in zip(actual, expected, strict=True))
        <= ULP_BOUNDS[name][precision]
    )


@pytest.mark.parametrize("names", ["sin cos tan exp exp10 log log2 log10 tanh", "pow"])
def test_fast_functions_are_the_accurate_ones(names):
    names = [name for name in names.split() if hasattr(libdevice, f"fast_{name}f")]
    operands = samples(REFERENCES[names[0]], np.float32, 100)
    fast = run([f"fast_{name}f" for name in names], operands)
    for name, actual, expected in zip(names, fast, run(names, operands), strict=True):
        assert_identical(actual, expected, operands, name)


def test_an_integer_exponent_keeps_its_parity():
    base, exponent = np.float32([-1, -1, 2]), np.int32([(1 << 24) + 1, 1 << 24, -3])
    assert run(["pow"], [base, exponent], np.float32).tolist() == [[-1, 1, 0.125]]


@pytest.mark.parametrize("name", ["sin", "sinh", "log1p"])
def test_a_result_does_not_depend_on_its_neighbours(name):
    x = np.random.default_rng(0).uniform(0, 9, 256).astype(np.float32)
    mixed = np.where(np.arange(256) % 2, x, np.float32(3e38))
    np.testing.assert_array_equal(run([name], [mixed])[0, 1::2], run([name], [x])[0, 1::2])
