"""What users of such libraries report most: empty tensors, strides, NaN and infinity, and fp64."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import make

from .catalogue import IN_PLACE, OPS
from .strategies import agree, empty_shapes, examples, shapes, views

DIMS = st.integers(0, 2)
# With nothing to compute, gems leaves these ops' special cases and warnings to torch.
LEFT_TO_TORCH_WHEN_EMPTY = {
    "convolution.default": "empty tensor",
    "var.correction": "no degrees of freedom",
    "native_layer_norm.default": "empty rows",
}
# What these give for NaN and infinity depends on the algorithm: on whether padding is multiplied, say.
UNDEFINED_ON_NON_FINITE = {"convolution.default", "upsample_linear1d.default", "var.correction"}


@pytest.mark.parametrize("name", OPS | IN_PLACE)
@examples(6)
@given(x=empty_shapes(3).flatmap(lambda shape: views(shape, expanded=False)), dim=DIMS)
def test_empty_tensors(name, x, dim):
    reason = LEFT_TO_TORCH_WHEN_EMPTY.get(name, ())
    agree((OPS | IN_PLACE)[name], x, dim, served=() if reason else name, fallbacks=reason)


@pytest.mark.parametrize("name", OPS)
@examples(3)
@given(x=shapes(3).flatmap(views), dim=DIMS)
def test_any_strides(name, x, dim):
    agree(OPS[name], x, dim, served=name)


@pytest.mark.parametrize("name", IN_PLACE)
@examples(3)
@given(x=shapes(3).flatmap(lambda shape: views(shape, expanded=False)), dim=DIMS)
def test_writes_through_any_strides(name, x, dim):
    agree(IN_PLACE[name], x, dim, served=name)


@pytest.mark.parametrize("name", [name for name in OPS if name not in UNDEFINED_ON_NON_FINITE])
@examples(12)
@given(
    dim=st.integers(1, 2),
    spots=st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 36), st.sampled_from((math.nan, math.inf, -math.inf))),
        min_size=1,
        max_size=5,
    ),
    masked_row=st.booleans(),
)
def test_nan_and_infinity(name, dim, spots, masked_row):
    x = make(2, 3, 37)
    for row, column, value in spots:
        x[0, row, column] = value
    if masked_row:
        x[1, 0] = -math.inf
    agree(OPS[name], x, dim, served=name)


@pytest.mark.parametrize("name", [name for name in OPS if name != "_to_copy.default"])
@examples(4)
@given(scale=st.sampled_from((1e100, 1e-100, 1e-3, 1.0)))
def test_fp64_is_computed_in_fp64(name, scale):
    """In fp32 these values would all be equal, or overflow, or vanish."""
    # The variance of values that close together has few correct digits, in stock too.
    spread = 1e-2 if name in ("var.correction", "native_layer_norm.default") else 1e-9
    x = (1 + make(2, 3, 37, dtype=torch.float64) * spread) * scale
    agree(OPS[name], x, 2, served=name)
