"""Lint reports a dtype or a rank exactly where Triton refuses it."""

import textwrap

import pytest
import torch

from gems.tools.lint.findings import lint

from .triton_errors import BOOK, error_of, printed

PROGRAM = """\
import gems
import torch
import triton
import triton.language as tl

SIGN = tl.constexpr(0x80000000)

@triton.jit({options})
def kernel(p, q, n{annotation}, BLOCK: tl.constexpr, SCALE: tl.constexpr = 0.5):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = i[:, None] * BLOCK + i[None, :]
    x, y = tl.load(p + i % n), tl.load(q + i % n)
    a = tl.load(p + tile, mask=tile < n)
    b = tl.load(q + tile, mask=tile < n)
{body}

def launch(device=gems.device()):
    half = torch.ones(256, dtype=torch.float16, device=device)
    single = half.float().contiguous()
    kernel[(1,)]({arguments}, BLOCK=16)

launch()
"""


def case(body, rule=None, arguments="half, single, 256", options="", annotation=""):
    indented = textwrap.indent(body, "    ")
    text = PROGRAM.format(body=indented, arguments=arguments, options=options, annotation=annotation)
    return pytest.param(text, rule, id=" ".join([body, arguments, options, annotation]))


CASES = [
    case("v = i & 0x80000000", "integer-out-of-range"),
    case("v = SIGN + i", "integer-out-of-range"),
    case("i |= 1 << 31", "integer-out-of-range"),
    case("v = i.to(tl.uint8) * -1", "integer-out-of-range"),
    case("v = tl.cast(i, tl.int64) % 2**63", "integer-out-of-range"),
    case("v = (i & -0x80000000) + (i & 0x7FFFFFFF) + (i.to(tl.uint32) & SIGN)"),
    case("sign = 0x80000000\nv = i & sign"),
    case("v = i * SCALE + 0x80000000 + i / 2 * 2**32"),
    case("if SCALE > 0:\n    i = i.to(tl.int64)\nv = i & SIGN"),
    case("v = n.to(tl.int64)", "method-of-constant", "half, single, 1"),
    case("v = (2 * n).to(tl.int64)", "method-of-constant", "half, single, n=half.stride(-1)"),
    case("v = BLOCK.to(tl.int64)", "method-of-constant"),
    case("v = n.to(tl.int64)"),
    case("v = tl.cast(n, tl.int64) + (i * n).to(tl.int64)", None, "half, single, 1"),
    case("v = n.to(tl.int64)", None, "half, single, 1", options="do_not_specialize=['n']"),
    case("v = n.to(tl.int64)", None, "half, single, 1", options="do_not_specialize=[2]"),
    case("v = n.to(tl.int64)", None, "half, single, 1", annotation=": tl.int32"),
    case("if n > 1:\n    v = n.to(tl.int64)", None, "half, single, 1"),
    case("m = n\nv = m.to(tl.int64)", None, "half, single, 1"),
    case("v = tl.exp(-a * 0.5)", "math-dtype"),
    case("v = tl.sigmoid(b.to(tl.bfloat16))", "math-dtype"),
    case("v = tl.math.sqrt(i + 1)", "math-dtype"),
    case("v = tl.exp(b) + tl.exp(a.to(tl.float32)) + tl.exp(a + b) + tl.exp(a / 2) + tl.exp(a - tl.max(a))"),
    case("scale = 0.5\nv = tl.exp(a * scale)"),
    case("if a.dtype == tl.float32:\n    v = tl.exp(a)"),
    case("v = tl.dot(a, tl.trans(b))", "dot-dtypes"),
    case("v = tl.dot(tl.exp(tl.dot(a, a)), a)", "dot-dtypes"),
    case("v = tl.dot(b.to(a.dtype), a) + tl.dot(tl.dot(a, a), b)"),
    case("v = tl.dot(tl.dot(a, a, out_dtype=tl.float16), a)"),
    case("v = tl.dot(b, tl.load(q + i, mask=i < n))", "dot-shapes"),
    case("v = tl.dot(tl.zeros([BLOCK], tl.float32), b)", "dot-shapes"),
    case("v = tl.dot(b, tl.load(q + i, mask=tile < n))"),
]


@pytest.mark.quick
@pytest.mark.parametrize(("text", "rule"), CASES)
def test_lint(text, rule):
    errors = [each.rule.id for each in lint(text, "example.py", BOOK) if each.rule.severity == "error"]
    assert errors == ([rule] if rule else [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="the examples run on the CPU")
@pytest.mark.parametrize(("text", "rule"), CASES)
def test_triton_agrees(text, rule, tmp_path):
    error = error_of(text, tmp_path)
    assert bool(error) == bool(rule), error
    assert not error or [each.id for each in BOOK.explain(printed(error))] == [rule]


def test_a_launch_tells_nothing_of_another_kernel_of_that_name():
    def function(body, dtype):
        kernel = f"    @triton.jit\n    def kernel(p):\n        {body}\n"
        return f"def test():\n{kernel}    kernel[(1,)](torch.ones(1, dtype=torch.{dtype}))\n"

    other = function("tl.load(p)", "half")
    assert lint(function("tl.exp(tl.load(p))", "float") + other, "example.py", BOOK) == []
    assert lint(function("tl.exp(tl.load(p))", "half") + other, "example.py", BOOK)


@pytest.mark.parametrize("number", ["9**9**9**9", "1 << 10**18", "2**-1", "1 << -1", "1 // 0", "1e999"])
def test_a_number_too_large_to_compute_is_left_alone(number):
    [text, _] = case(f"v = tl.arange(0, {number}) & ({number})").values
    assert lint(text, "example.py", BOOK) == []
