"""Checked mode follows the lanes that a masked load without `other` leaves undefined."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from gems.runtime.errors import KernelCheckError

from .fuzz.trial import Trial
from .sources import assert_equal, jit, launch, small_integers

HEAD = """
@triton.jit(debug=True)
def kernel(floats, integers, out, n):
    lanes = tl.arange(0, 16)
    inside, square = lanes < n, lanes[:, None] * 16 + lanes[None, :]
    x = tl.load(floats + lanes, inside)
    i = tl.load(integers + lanes, inside)
    columns = tl.load(floats + square, inside[None, :])
    whole = tl.load(floats + square)
"""
LINE_OF = {"x": 6, "i": 7, "columns": 8}


@triton.jit
def add_counted(a, a_counts, b, b_counts):
    return tl.where(a_counts, a, 0.0) + tl.where(b_counts, b, 0.0), a_counts | b_counts


@triton.jit
def first_if(condition, a, b):
    if condition:
        return tl.exp(a)
    return b


def run(source, n):
    body = "".join(f"    {line}\n" for line in source.split("\n"))
    kernel = jit(HEAD + body, add_counted=add_counted, first_if=first_if)
    kernel[(1,)](small_integers(256), torch.arange(16, dtype=torch.int32), out := torch.zeros(256), n)
    return out


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("GEMS_CHECK", "1")


@pytest.mark.quick
def test_error_names_the_result_the_load_and_the_program():
    with pytest.raises(KernelCheckError) as error:
        run("tl.store(out, tl.sum(x))", 10)
    file = str(error.value).partition(":")[0]
    assert str(error.value) == (
        f"{file}:10: the value of this store depends on masked-off lanes of the load at {file}:6, "
        "which has no `other` (in program (0, 0, 0) of kernel)"
    )


FAULTY = [
    ("tl.store(out + lanes, x, lanes <= n)", "value of this store", "x"),
    ("tl.store(out + lanes, tl.where(inside, x, i))", "value of this store", "i"),
    ("tl.store(out, tl.sum(x * inside))", "value of this store", "x"),  # It may be NaN.
    ("tl.store(out, tl.sum((x > 0) & (i > 0)))", "value of this store", "i"),
    ("tl.store(out, tl.argmax(x, 0))", "value of this store", "x"),
    ("tl.store(out + lanes, tl.cumsum(x, 0, reverse=True), inside)", "value of this store", "x"),
    ("tl.store(out + lanes, tl.flip(x, 0), inside)", "value of this store", "x"),
    ("tl.store(out + lanes, tl.sort(x), lanes == 0)", "value of this store", "x"),
    ("tl.store(out + lanes, tl.gather(x, 15 - lanes, 0), inside)", "value of this store", "x"),
    ("tl.store(out + lanes, tl.histogram(i, 16), inside)", "value of this store", "i"),
    ("tl.store(out + square, columns.T, inside[None, :])", "value of this store", "columns"),
    ("tl.store(out + square, tl.dot(columns, whole * inside[:, None]))", "value of this store", "columns"),
    ("tl.store(out + square, tl.dot(whole, i[:, None] + whole))", "value of this store", "i"),
    ("tl.store(out + lanes, tl.map_elementwise(first_if, x > 0, lanes * 1.0, lanes * 2.0))", "value", "x"),
    ("tl.store(out + lanes, tl.load(floats + (i & 15)))", "value of this store", "i"),
    ("tl.store(out + lanes, tl.load(floats + i), inside)", "address of this load", "i"),
    ("tl.store(out + i, 1.0)", "address of this store", "i"),
    ("tl.store(out + lanes, 1.0, x > 0)", "mask of this store", "x"),
    ("tl.atomic_add(out + lanes, x)", "value of this atomic", "x"),
    ("tl.device_assert(i >= 0)", "this condition", "i"),
    ("if tl.max(x) > 0: tl.store(out, 1.0)", "this condition", "x"),
    ("for k in range(tl.max(i)): tl.store(out + k, 1.0)", "range of this loop", "i"),
    (
        "a, b = lanes * 0.0, lanes * 0.0\nfor k in range(n): a, b = b, x\ntl.store(out + lanes, a)",
        "value of this store",
        "x",
    ),
    ("k = 0\nwhile k < 3: k += 1 + tl.max(i)\ntl.store(out, k)", "this condition", "i"),
]


@pytest.mark.parametrize(("source", "what", "load"), FAULTY, ids=[case[0] for case in FAULTY])
def test_reported_only_where_lanes_are_masked_off(source, what, load):
    run(source, 16)
    with pytest.raises(KernelCheckError, match=f"{what}.* load at .*:{LINE_OF[load]}, which"):
        run(source, 10)


@pytest.mark.parametrize(
    "source",
    [
        "tl.store(out + lanes, x * 2 + (i + 1), lanes < n - 1)",
        "tl.store(out, tl.sum(tl.where(lanes >= n, 0.0, x)))",
        "tl.store(out, tl.sum((x > 0) & inside) + tl.sum((x > 0) | ~inside) + tl.sum(i * inside))",
        "tl.store(out, tl.sum(i.to(tl.float32) * 0.5 * inside))",  # It cannot be NaN.
        "tl.store(out, tl.reduce((x, inside), 0, add_counted)[0])",
        "tl.store(out + lanes, tl.cumsum(x, 0) + tl.sum(columns, 0), inside)",
        "tl.store(out + lanes, tl.flip(x, 0), 15 - lanes < n)",
        "tl.store(out + lanes, tl.gather(x, lanes % n, 0) + tl.histogram(i, 16, mask=inside))",
        "tl.store(out + lanes, tl.interleave(*tl.split(x.reshape(8, 2))), inside)",
        "tl.store(out + square, columns.T + x[:, None], inside[:, None])",
        "tl.store(out + square, tl.dot(whole, columns), inside[None, :])",
        "tl.store(out + square, tl.dot(whole * inside[None, :], i[:, None] + whole))",
        "tl.store(out + lanes, tl.map_elementwise(first_if, inside, x, lanes * 1.0))",
        "tl.store(out + i, tl.load(floats + i, inside) + tl.load(floats + (i & 15)), inside)",
        "tl.store(out + lanes, tl.load(floats + i, (i >= 0) & (i < 16), 0.0), inside)",
        "h = x.to(tl.float16)\n"
        "h = tl.inline_asm_elementwise('abs.f16x2 $0, $1;', '=r,r', [h], tl.float16, True, 2)\n"
        "tl.store(out + lanes, h, lanes + 1 <= n)",
        "tl.device_assert(i >= 0, mask=inside)\ntl.atomic_add(out + lanes, x, inside)",
        "a = x\nfor k in range(n): a += x\nif n > 3: a = tl.cumsum(a, 0)\ntl.store(out + lanes, a, inside)",
        "a, k = x, 0\nwhile k < n: a, k = lanes * 1.0, k + 1\ntl.store(out + lanes, a)",
    ],
)
def test_discarded_lanes_are_no_fault(source, monkeypatch):
    result = run(source, 11)
    monkeypatch.setenv("GEMS_CHECK", "0")
    assert result.any()
    assert_equal(result, run(source, 11))


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(k, marks=pytest.mark.full) for k in range(8, 80))]
)
def test_a_random_kernel_is_reported_if_other_would_change_its_results(seed):
    without, *filled = (Trial(seed, other=other) for other in (None, 1, 7, 100))
    results = [zip(without.expected, trial.expected, strict=True) for trial in filled]
    if all(np.array_equal(*pair, equal_nan=True) for pairs in results for pair in pairs):
        without.check(launch)
    else:
        with pytest.raises(KernelCheckError, match="masked-off lanes"):
            without.check(launch)


def test_it_can_be_left_out(monkeypatch):
    monkeypatch.setenv("GEMS_CHECK", "bounds, races")
    assert run("tl.store(out, tl.sum(i))", 10)[0] == 45
