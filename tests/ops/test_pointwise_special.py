"""Special functions against mpmath, on both sides of each switch between methods."""

import math

import mpmath
import pytest
import torch
from torch import special

import gems
from tests.support import DEVICE, check, fallbacks_of, tensor

POSITIVE = [1e-9, 0.01, 0.49, 0.9, 1.99, 2.01, 3.7, 9.99, 10.01, 19.9, 20.1, 55.5, 600.0]
SIGNED = [*POSITIVE, *(-x for x in POSITIVE[1:-1])]


def assert_accurate(function, exact, points, served, tolerance=1e-13):
    columns = [tensor(column, torch.float64) for column in zip(*points, strict=True)]
    with gems.use_gems(force=True), gems.record() as calls:
        ours = function(*columns).tolist()
    assert calls.handled[served] and not fallbacks_of(calls)
    with mpmath.workdps(40):
        for point, value in zip(points, ours, strict=True):
            wanted = float(exact(*map(mpmath.mpf, point)))
            assert math.isclose(value, wanted, rel_tol=tolerance), (point, value, wanted)


@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [
        ("digamma", mpmath.digamma, SIGNED),
        ("special_bessel_j0", mpmath.j0, SIGNED),
        ("special_bessel_j1", mpmath.j1, SIGNED),
        ("special_bessel_y0", lambda x: mpmath.bessely(0, x), POSITIVE),
        ("special_bessel_y1", lambda x: mpmath.bessely(1, x), POSITIVE),
        ("special_i0e", lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)), SIGNED),
        ("special_i1", lambda x: mpmath.besseli(1, x).real, SIGNED),
        ("special_modified_bessel_k0", lambda x: mpmath.besselk(0, x), POSITIVE),
        ("special_scaled_modified_bessel_k1", lambda x: mpmath.besselk(1, x) * mpmath.exp(x), POSITIVE),
        ("special_log_ndtr", lambda x: mpmath.log(mpmath.ncdf(x)), [-600.0, -30.0, -1.01, -0.99, 0.0, 5.0]),
    ],
)
def test_one_argument(name, exact, points, request):
    if DEVICE.type == "cuda" and name.startswith("special_bessel"):
        reason = "beyond 8, CUDA's libdevice promises only an absolute error of 5e-12"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    assert_accurate(getattr(torch.ops.aten, name), exact, [(x,) for x in points], f"{name}.default")


@pytest.mark.parametrize("order", [1, 2, 7])
def test_polygamma(order):
    points = [(x,) for x in (*POSITIVE[1:], -0.3, -14.2)]
    assert_accurate(lambda x: x.polygamma(order), lambda x: mpmath.psi(order, x), points, "polygamma.default")


def test_the_tail_of_tanh_gelu():
    def exact(x):
        return x / (1 + mpmath.exp(-mpmath.sqrt(8 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3)))

    def gelu(x):
        return torch.ops.aten.gelu(x, approximate="tanh")

    def slope(x):
        return torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh")

    points = [(-7.0,), (-12.5,), (-20.0,)]
    assert_accurate(gelu, exact, points, "gelu.default", 1e-12)
    assert_accurate(slope, lambda x: mpmath.diff(exact, x), points, "gelu_backward.default", 1e-12)


def test_zeta():
    points = [(s, q) for s in (1.01, 2.5, 9.0, 20.0) for q in (0.01, 1.0, 8.5, 12.0)]
    assert_accurate(special.zeta, mpmath.zeta, points, "special_zeta.default")


def test_zeta_outside_its_domain():
    s, q = tensor([0.5, 1, 2, 2.5, 3])[:, None], tensor([-2.5, -2, 0, math.inf, math.nan])
    check(special.zeta, s, q, served="special_zeta.default", rules={"elementwise": True})


def test_incomplete_gamma():
    points = [(a, a * ratio) for a in (0.05, 1.0, 3.0, 9.5, 10.5, 400.0) for ratio in (0.3, 0.98, 1.1, 2.5)]

    def lower(a, x):
        return mpmath.gammainc(a, 0, x, regularized=True)

    def upper(a, x):
        return mpmath.gammainc(a, x, regularized=True)

    assert_accurate(torch.igamma, lower, points, "igamma.default", 1e-12)
    assert_accurate(torch.igammac, upper, points, "igammac.default", 1e-12)


def test_incomplete_gamma_of_a_huge_shape():
    a = tensor([2e8, 2e8, 1e30])
    check(torch.igamma, a, a * tensor([0.9999, 1.0001, 1]), served="igamma.default")


@pytest.mark.parametrize(
    "name",
    """chebyshev_polynomial_u chebyshev_polynomial_w shifted_chebyshev_polynomial_w laguerre_polynomial_l
    legendre_polynomial_p""".split(),
)
def test_polynomials_of_high_degree(name):
    x = tensor([-1.0, 0.0, 0.3, 1.0, 1.2], torch.float64)[:, None]
    n = tensor([-1, 0, 1, 2.9, 8, 9, 30], torch.float64)
    check(getattr(special, name), x, n, served=f"special_{name}.default")
