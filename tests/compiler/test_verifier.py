"""The IR is checked against the table of ops, and nothing outside that table gets through."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language import core

from gems.compiler import checking, passes
from gems.compiler.ir import I64, Op, Value
from gems.compiler.passes.structure import structure
from gems.compiler.pipeline import Lowering
from gems.compiler.reader import read
from gems.compiler.verifier import verify
from gems.runtime import llvm
from gems.runtime.errors import CompileError

from .sources import jit


@triton.jit
def sample(x, n):
    lanes = tl.arange(0, 16)
    tile = lanes[:, None] * 16 + lanes[None, :]
    total = tl.load(x + tile)
    for _ in range(n):
        total = tl.dot(total, total)
    tl.store(x + lanes, tl.exp(tl.sum(total, 1)), lanes < n)


@pytest.fixture(scope="module")
def ttir():
    return sample.warmup(torch.zeros(1), 3, grid=(1,)).kernel.decode()


def first(body, name):
    return next(op for op in body.walk() if op.name == name)


def set_operand(op, position, value):
    op.operands[position] = value


DAMAGE = {
    "is not in the table": lambda body: setattr(first(body, "exp"), "name", "gamma"),
    "has 2 operands for": lambda body: first(body, "exp").operands.append(body.arguments[1]),
    "has 2 results": lambda body: first(body, "exp").add_result(I64),
    "has 0 regions": lambda body: first(body, "reduce").regions.clear(),
    "lacks the attribute `axis`": lambda body: first(body, "reduce").attributes.clear(),
    "its attribute `rows`": lambda body: first(body, "dot").attributes.update(rows=(0, body.arguments[1])),
    "`exp` uses a value that is not defined": lambda body: set_operand(first(body, "exp"), 0, Value(I64)),
    "`reduce` uses a value that is not defined": lambda body: set_operand(
        first(body, "reduce"), 0, first(body, "dot").result
    ),
    "defined elsewhere": lambda body: body.ops.insert(-1, first(body, "exp")),
    "does not end in `yield`": lambda body: body.ops.pop(),
    "is not the last": lambda body: body.ops.insert(0, Op("yield")),
    "`exp` has operands, results": lambda body: setattr(first(body, "exp").result, "shape", (8,)),
    "`store` has operands, results": lambda body: set_operand(first(body, "store"), 2, body.arguments[1]),
    "`reduce` has operands, results": lambda body: first(body, "reduce").attributes.update(axis=2),
    "`dot` has operands, results": lambda body: first(body, "dot").operands.append(body.arguments[1]),
    "`for` has operands, results": lambda body: first(body, "for").regions[0].yielded.clear(),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_damage_is_found(ttir, complaint):
    body = structure(read(ttir)).body
    verify(body, "structure")
    DAMAGE[complaint](body)
    with pytest.raises(CompileError, match=complaint):
        verify(body, "damage")


def test_the_suite_verifies_after_each_pass(ttir, monkeypatch):
    careless = passes.Pass("careless", lambda body: body.ops.remove(first(body, "exp")))
    usual = passes._passes(llvm.host_target(), checking.UNCHECKED)
    monkeypatch.setattr(passes, "_passes", lambda *_: [*usual[:2], careless, *usual[2:]])
    with pytest.raises(CompileError, match=r"after `careless`: .*test_verifier.py:\d+: `store` uses"):
        Lowering(ttir, llvm.host_target())


def test_an_unknown_op_is_an_error_even_if_unused(ttir):
    store = next(line for line in ttir.splitlines() if '"tt.store"' in line)
    unknown = '%unused = "tt.novelty"(%n) : (i32) -> i32'
    with pytest.raises(CompileError, match="`novelty` has no CPU lowering"):
        Lowering(ttir.replace(store, f"{unknown}\n{store}"), llvm.host_target())


@core.extern
def impure(x, _semantic=None):
    symbols = {(tl.int32,): ("putchar", tl.int32)}
    return core.extern_elementwise("", "", [x], symbols, is_pure=False, _semantic=_semantic)


@triton.jit
def noisy(a, b):
    tl.device_print("seen", a)
    return a + b


@pytest.mark.parametrize(
    ("statement", "refusal"),
    [
        ("tl.inline_asm_elementwise('trap;', '=r,r', [x], tl.int32, False, 1)", "is GPU inline assembly"),
        ("impure(x)", "is_pure=False"),
        ("tl.store(p, tl.reduce(x, 0, noisy))", "`print` has no CPU lowering inside a combiner"),
    ],
)
def test_an_effect_that_cannot_run_is_refused_and_not_dropped(statement, refusal):
    source = f"@triton.jit\ndef kernel(p):\n    x = tl.load(p + tl.arange(0, 4))\n    {statement}\n"
    with pytest.raises(CompileError, match=refusal):
        jit(source, impure=impure, noisy=noisy)[(1,)](torch.zeros(4, dtype=torch.int32))
