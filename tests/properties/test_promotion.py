"""Tensors, 0-dim tensors and Python numbers of any dtypes mix as they do in torch."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support import DEVICE, DTYPES, make, tensor

from .strategies import agree, examples

dtypes = st.sampled_from((*DTYPES, torch.int8, torch.int16))
with_dimensions = dtypes.map(lambda dtype: make(3, 19, dtype=dtype, low=1))
without_dimensions = dtypes.map(lambda dtype: make(dtype=dtype, low=1))
# Each of the last three is changed by some of the dtypes that it may meet.
numbers = st.sampled_from((2, True, 2.5, 300, 0.1, 2**24 + 1))
operands = st.one_of(with_dimensions, without_dimensions, numbers)
# A number that does not fit the integer type goes to torch, which wraps it or refuses it, by op.
WRAPS = "number out of range"

BINARY = {
    "add": torch.add,
    "mul": torch.mul,
    "div": torch.div,
    "lt": torch.lt,
    "remainder": torch.remainder,
    "where": lambda x, y: torch.where(tensor([True, False, True]).view(3, 1), x, y),
}


@pytest.mark.parametrize("name", BINARY)
@examples(8)
@given(x=st.one_of(with_dimensions, without_dimensions), y=operands)
def test_binary(name, x, y):
    if name == "remainder" and DEVICE.type != "cpu":
        assume(torch.as_tensor(y).all())  # Where a CPU raises for an integer zero, a GPU promises nothing.
    agree(BINARY[name], x, y, served=(), fallbacks=WRAPS)


@examples(8)
@given(x=with_dimensions, y=operands)
def test_in_place_keeps_its_dtype_or_raises(x, y):
    agree(torch.Tensor.mul_, x, y, served=(), fallbacks=WRAPS)


@examples(8)
@given(x=with_dimensions, y=operands, out=with_dimensions)
def test_out_takes_what_can_be_cast(x, y, out):
    agree(lambda x, y, out: torch.add(x, y, out=out), x, y, out, served=(), fallbacks=WRAPS)


@pytest.mark.parametrize("function", [torch.sum, torch.cumsum])
@examples(8)
@given(x=with_dimensions, dtype=st.none() | dtypes)
def test_accumulating(function, x, dtype):
    agree(lambda x: function(x, 1, dtype=dtype), x, served=())


@examples(8)
@given(x=with_dimensions, y=with_dimensions)
def test_cat(x, y):
    agree(lambda x, y: torch.cat([x, y]), x, y, served="cat.default", exact=True)


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_integers_become_the_default_float(default):
    x = make(9, dtype=torch.int32, low=1)
    agree(torch.div, x, 3, served="div.Tensor")
    torch.set_default_dtype(default)
    try:
        agree(torch.div, x, 3, served="div.Tensor")
    finally:
        torch.set_default_dtype(torch.float32)
