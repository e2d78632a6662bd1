"""Inline PTX, against the definitions in NVIDIA's PTX ISA written out in Python and torch."""

import math

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from gems.runtime.errors import CompileError

from .sources import check, normal

WORD = 0xFFFF_FFFF


def asm(text, operands, dtype="tl.int32", constraints=None, pack=1):
    constraints = constraints or "=r" + ",r" * len(operands.split(","))
    return f"tl.inline_asm_elementwise({text + ';'!r}, {constraints!r}, [{operands}], {dtype}, True, {pack})"


def bits_of(text, operands, expected):
    """A case that also tells the two zeros apart."""
    return {asm(text, operands): expected.view(torch.int32)}


def signed(x, bits=32):
    return (x & (1 << bits) - 1) - ((x >> bits - 1 & 1) << bits)


def field(x, start, length, is_signed):
    start, length = start & 0xFF, length & 0xFF
    top = x >> min(start + length - 1, 31) & 1 if is_signed and length else 0
    return sum((x >> start + k & 1 if k < length and start + k < 32 else top) << k for k in range(32))


def inserted(new, old, start, length):
    return sum((new >> k - start if start <= k < start + length else old >> k) % 2 << k for k in range(32))


def permuted(low, high, selectors):
    result, both = 0, (low | high << 32).to_bytes(8, "little")
    for k in range(4):
        byte = both[selectors >> 4 * k & 7]
        result |= (255 * (byte >> 7) if selectors >> 4 * k & 8 else byte) << 8 * k
    return result


# `$1` to `$3` are any words, and `$4` and `$5` are below 40.
INTEGER_CASES = {
    "mov.b32 $0, $1": lambda a, *_: a,
    "sub.s32 $0, 010, $1": lambda a, *_: 8 - a,
    "mul.hi.s32 $0, $1, $2": lambda a, b, *_: signed(a) * signed(b) >> 32,
    "mad.hi.u32 $0, $1, $2, $3": lambda a, b, c, *_: (a * b >> 32) + c,
    "mad.lo.u32 $0, $1, -3, 0x80U": lambda a, *_: 128 - 3 * a,
    "{ .reg .b64 w; mul.wide.s32 w, $1, $2; shr.u64 w, w, $4; mov.b64 {$0, _}, w; }": (
        lambda a, b, c, m, n: signed(a) * signed(b) % 2**64 >> m
    ),
    "div.s32 $0, $1, 7": lambda a, *_: int(signed(a) / 7),
    "rem.u32 $0, $1, 7": lambda a, *_: a % 7,
    "min.s32 $0, $1, $2; max.u32 $0, $0, $3": lambda a, b, c, *_: max(min(a, b, key=signed), c),
    "abs.s32 $0, $1; neg.s32 $0, $0; not.b32 $0, $0": lambda a, *_: ~-abs(signed(a)),
    "and.b32 $0, $1, $2; xor.b32 $0, $0, $3; or.b32 $0, $0, 0b101": lambda a, b, c, *_: a & b ^ c | 5,
    "shl.b32 $0, $1, $4": lambda a, b, c, m, n: a << m,
    "shr.b32 $0, $1, $4": lambda a, b, c, m, n: a >> m,
    "shr.s32 $0, $1, $4": lambda a, b, c, m, n: signed(a) >> m,
    "shf.l.wrap.b32 $0, $1, $2, $4": lambda a, b, c, m, n: (b << 32 | a) << m % 32 >> 32,
    "shf.r.clamp.b32 $0, $1, $2, $4": lambda a, b, c, m, n: (b << 32 | a) >> min(m, 32),
    "popc.b32 $0, $1": lambda a, *_: a.bit_count(),
    "clz.b32 $0, $4": lambda a, b, c, m, n: 32 - m.bit_length(),
    "brev.b32 $0, $1": lambda a, *_: int(f"{a:032b}"[::-1], 2),
    "bfe.u32 $0, $1, $4, $5": lambda a, b, c, m, n: field(a, m, n, False),
    "bfe.s32 $0, $1, $4, $5": lambda a, b, c, m, n: field(a, m, n, True),
    "bfi.b32 $0, $1, $2, $4, $5": lambda a, b, c, m, n: inserted(a, b, m, n),
    "lop3.b32 $0, $1, $2, $3, 0xEA": lambda a, b, c, *_: a & b | c,
    "lop3.b32 $0, $1, $2, $3, 0x1A": lambda a, b, c, *_: (a & b | c) ^ a,
    "prmt.b32 $0, $1, $2, $3": lambda a, b, c, *_: permuted(a, b, c),
    "cvt.s32.s8 $0, $1": lambda a, *_: signed(a, 8),
    "cvt.s16.u32 $0, $1": lambda a, *_: signed(a, 16),
    "cvt.sat.u8.s32 $0, $1": lambda a, *_: min(max(signed(a), 0), 255),
    "cvt.sat.s32.u32 $0, $1": lambda a, *_: min(a, 2**31 - 1),
    "{ .reg .b8 t<4>; mov.b32 {t0, t1, t2, t3}, $1; mov.b32 $0, {t3, t2, t1, t0}; }": (
        lambda a, *_: int.from_bytes(a.to_bytes(4, "little"), "big")
    ),
    "{ .reg .pred p, q; setp.lt.s32 p, $1, $2; setp.hi.and.u32 p|q, $1, $3, !p; selp.b32 $0, 1, 2, q; }": (
        lambda a, b, c, *_: 1 if a <= c and signed(a) >= signed(b) else 2
    ),
    "{ .reg .pred p; mov.b32 $0, $2; setp.lt.u32 p, $4, $5; // mov; \n @!p add.s32 $0, $0, ${1}; }": (
        lambda a, b, c, m, n: b if m < n else a + b
    ),
    ".reg .b32 t; mov.b32 t, $1; { .reg .b32 t; mov.b32 t, $2; } mov.b32 $0, t": lambda a, *_: a,
}


def test_integers_and_bits():
    random = np.random.default_rng(0)
    columns = [*random.integers(0, WORD, (3, 256)), *random.integers(0, 40, (2, 256))]
    columns[0][:4] = 0, 100, 2**31, WORD
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    cases = {
        asm(text, "a, b, c, m, n"): torch.tensor([signed(formula(*row)) for row in rows], dtype=torch.int32)
        for text, formula in INTEGER_CASES.items()
    }
    check(cases, **{name: torch.from_numpy(x).int() for name, x in zip("abcmn", columns, strict=True)})


@pytest.mark.quick
def test_approximate_functions():
    x = normal(32).abs() + 0.1
    functions = {"tanh": x.tanh(), "sin": x.sin(), "cos": x.cos(), "ex2": x.exp2(), "lg2": x.log2()}
    functions |= {"sqrt": x.sqrt(), "rsqrt": x.rsqrt(), "rcp": 1 / x}
    cases = {asm(f"{name}.approx.f32 $0, $1", "x", "tl.float32", "=f,f"): y for name, y in functions.items()}
    cases[asm("div.full.f32 $0, 0f40400000, $1", "x", "tl.float32")] = 3 / x
    cases[asm("tanh.approx.bf16x2 $0, $1", "h", "tl.bfloat16", pack=2)] = x.bfloat16().tanh()
    check(cases, x=x, h=x.bfloat16(), tolerance=1e-6)


def test_float_arithmetic():
    x, y = normal(64), normal(64, seed=1)
    x[:4], y[:4] = torch.tensor([-0.0, 0.0, 1e-40, -1e-40]), torch.tensor([0.0, -0.0, 1, 1])
    exact, least = x.double() * y.double(), torch.minimum(x, y)
    below = torch.where(
        exact.float() > exact, exact.float().nextafter(torch.tensor(-math.inf)), exact.float()
    )
    least[:2] = -0.0
    cases = bits_of("mul.rm.f32 $0, $1, $2", "x, y", below) | bits_of("min.f32 $0, $1, $2", "x, y", least)
    cases |= bits_of("mul.ftz.f32 $0, $1, $2", "x, y", torch.where(x.abs() < 1e-38, x * 0, x) * y)
    cases |= bits_of("copysign.f32 $0, $1, $2", "x, y", y.copysign(x))
    cases |= bits_of(
        "max.xorsign.abs.f32 $0, $1, $2", "x, y", torch.maximum(x.abs(), y.abs()).copysign(x * y)
    )
    cases |= bits_of("fma.rn.f32 $0, $1, $2, -1.5", "x, y", (exact - 1.5).float())
    z = torch.tensor([math.nan, -1, 0.25, 3])
    cases |= {
        asm("max.f32 $0, $1, 0.5", "z", "tl.float32"): torch.tensor([0.5, 0.5, 0.5, 3]),
        asm("max.NaN.f32 $0, $1, 0.5", "z", "tl.float32"): z.clamp(min=0.5),
        asm("add.sat.f32 $0, $1, $1", "z", "tl.float32"): torch.tensor([0, 0, 0.5, 1]),
        asm(".reg .pred p; setp.gtu.f32 p, $1, 0.25; selp.b32 $0, 1, 0, p", "z"): (~(z <= 0.25)).int(),
        asm("fma.rn.relu.f16x2 $0, $1, $2, $1", "x.to(tl.float16), y.to(tl.float16)", "tl.float16", pack=2): (
            (x.half().double() * y.half().double() + x.half()).relu().half()
        ),
    }
    check(cases, x=x, y=y, z=z)


def test_conversions():
    x = torch.cat([torch.tensor([0.5, 1.5, -2.5, 1 + 2**-11, 3e9, -3e9, math.inf, 1e5]), normal(56) * 90])
    i = torch.tensor([2**24 + 1, -(2**24) - 3, 2**31 - 1, 7], dtype=torch.int32)
    e4m3, e5m2 = x.clamp(-448, 448).to(torch.float8_e4m3fn), x.clamp(-57344, 57344).to(torch.float8_e5m2)
    cases = {
        asm("cvt.rni.s32.f32 $0, $1", "x"): x.double().round().clamp(-(2**31), 2**31 - 1).int(),
        asm("cvt.rmi.u8.f32 $0, $1", "x"): x.floor().clamp(0, 255).int(),
        asm("cvt.rpi.f32.f32 $0, $1", "x", "tl.float32"): x.ceil(),
        asm("cvt.rn.f32.s32 $0, $1", "i", "tl.float32"): i.float(),
        asm("cvt.rz.f32.s32 $0, $1", "i", "tl.float32"): torch.tensor(
            [2.0**24, -(2**24) - 2, 2**31 - 128, 7]
        ),
        asm("cvt.rn.bf16.u32 $0, $1", "i", "tl.bfloat16", "=h,r"): (i.long() & WORD).bfloat16(),
        asm("cvt.f64.f32 $0, $1", "x", "tl.float64", "=d,f"): x.double(),
        asm("cvt.rn.satfinite.f16.f32 $0, $1", "x", "tl.float16", "=h,f"): x.clamp(-65504, 65504).half(),
        asm("cvt.rn.bf16x2.f32 $0, $2, $1", "x", "tl.bfloat16", "=r,f,f", 2): x.bfloat16(),
        asm("cvt.rz.bf16.f32 $0, $1", "x", "tl.int16", "=h,f"): (x.view(torch.int32) >> 16).short(),
        asm("cvt.rn.satfinite.e4m3x2.f32 $0, $2, $1", "x", "tl.float8e4nv", "=h,f,f", 2): e4m3,
        asm("cvt.rn.satfinite.e5m2x2.f32 $0, $2, $1", "x", "tl.float8e5", "=h,f,f", 2): e5m2,
        asm("cvt.rn.f16x2.e4m3x2 $0, $1", "e4m3", "tl.float16", "=r,h", 2): e4m3.half(),
        asm("cvt.rna.tf32.f32 $0, $1", "ties", "tl.float32"): torch.tensor([1 + 2**-10, -1 - 2**-9]),
        asm("cvt.rn.tf32.f32 $0, $1", "ties", "tl.float32"): torch.tensor([1, -1 - 2**-9]),
    }
    check(cases, x=x, i=i, e4m3=e4m3, ties=torch.tensor([1 + 2**-11, -1 - 3 * 2**-11]))


@triton.jit
def larger(a, b):
    return tl.inline_asm_elementwise("max.f32 $0, $1, $2;", "=f,f,f", [a, b], tl.float32, False, 1)


def test_operands_and_results():
    x, small = normal(4, 8), torch.arange(32, dtype=torch.uint8).view(4, 8)
    spread = "; ".join(f"bfe.u32 ${k + 1}, $5, {8 * k}, 8" for k in range(4))
    both = asm(f"not.b32 $0, $5; {spread}", "small", "(tl.uint8, tl.int32)", "=r,=r,=r,=r,=r,r", 4)
    cases = {
        f"{both}[0]": ~small,
        f"{both}[1]": small.int(),
        asm("neg.f16x2 $0, $1", "tl.max(x).to(tl.float16)", "tl.float16", pack=2): -x.max().half(),
        asm("add.f32 $0, $0, $2", "x, tl.max(x)", "tl.float32", "=f,0,f,~{memory}"): x + x.max(),
        asm("mov.u32 $0, 7", "", constraints="=r"): torch.tensor(7, dtype=torch.int32),
        asm("selp.f32 $0, $1, 0.0, $2", "x, x > 0", "tl.float32", "=f,f,b"): x.relu(),
        asm("griddepcontrol.wait; // dummy $0", "", constraints="=r"): torch.tensor(0, dtype=torch.int32),
        "tl.reduce(x, 1, larger)": x.amax(1),
    }
    check(cases, x=x, small=small, larger=larger)


@pytest.mark.parametrize(
    ("text", "constraints", "why"),
    [
        ("ld.global.b32 $0, [$1]", "=r,r", "`ld.global.b32 $0, [$1]` is not plain arithmetic"),
        ("again: add.s32 $0, $1, 1; bra again", "=r,r", "is not plain arithmetic"),
        ("v_mov_b32 $0, $1", "=v,v", "has `=v`, which is no register of PTX"),
        ("mov.u32 $0, %laneid", "=r,r", "names `%laneid`, which is neither"),
        ("add.cc.u32 $0, $1, $1", "=r,r", "has `.cc`, which gems does not translate"),
        ("add.s16x2 $0, $1, $1", "=r,r", "needs one of the types"),
        ("add.s32 $0, $1", "=r,r", "needs 3 operands"),
        (".reg .b32 t; add.s32 $0, t, $1", "=r,r", "needs `t`, which has no value"),
        ("mov.b32 $0, $1", "=r,r,r", "needs 1 outputs and 1 inputs"),
        ("mov.b32 $0, $1; }", "=r,r", "closes no brace"),
    ],
)
def test_anything_else_is_refused(text, constraints, why):
    x = torch.zeros(4, dtype=torch.int32)
    with pytest.raises(CompileError, match=":4: `elementwise_inline_asm` is GPU inline assembly") as error:
        check({asm(text, "x", constraints=constraints): x}, x=x)
    assert why in str(error.value)
