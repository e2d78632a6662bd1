"""Writes a random kernel whose result is exact and does not depend on the order of lanes or programs."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass

from ..sources import along
from .matmul import TOTALS, masked_matmul

INTEGERS = ["int8", "int16", "int32", "int32", "int64", "uint8", "uint32"]
FLOATS = ["float16", "float32", "float32", "float32", "float64"]
SIZES = [1, 2, 4, 8, 8, 16, 16, 32, 64, 128]
LARGEST = 1024  # Elements of a block.
SLAB = 1 << 15  # Elements that a program owns in each array; its pointers start in the middle.
ARRAYS, RESULTS = 3, 3


@dataclass(frozen=True)
class Block:
    name: str
    shape: tuple
    dtype: str

    def __str__(self):
        return self.name


class Generator:
    """The kernel takes ARRAYS pointers, one for results, `n` (0 to 70), `stride` (1 to 3) and `trips`.

    With an `operand`, the kernel starts with a product, and all its products multiply that type.
    """

    def __init__(self, seed, operand=None, other=2):
        self.random, self.other = random.Random(seed), other
        self.operands = [operand] if operand else ["float32", *TOTALS]
        self.pick, self.chance = self.random.choice, lambda p: self.random.random() < p
        self.dtypes = [self.pick(INTEGERS + FLOATS) for _ in range(ARRAYS)]
        if self.chance(0.5):
            self.dtypes[1] = self.dtypes[0]
        self.lines, self.depth, self.blocks, self.shifts = [], 1, [], ["0", "3", "n", "pid"]
        self.emit("pid = tl.program_id(0)")
        for k in range(ARRAYS):
            self.emit(f"p{k} = p{k} + (pid * {SLAB} + {SLAB // 2})")
        self.load(self.shape())
        if operand:
            self.matmul(None)
        self.statements(self.random.randint(3, 8))
        for k, block in enumerate(self.blocks[-RESULTS:]):
            flat = f"tl.reshape({block}, ({math.prod(block.shape)},))" if block.shape else block
            place = f"out + (pid * {SLAB} + {k * LARGEST} + tl.arange(0, {math.prod(block.shape)}))"
            self.emit(f"tl.store({place}, tl.cast({flat}, tl.float64))")
        self.source = "\n".join(
            ["@triton.jit", "def kernel(p0, p1, p2, out, n, stride, trips):", *self.lines, ""]
        )

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def define(self, expression, shape, dtype):
        self.blocks.append(Block(f"v{len(self.lines)}", tuple(shape), dtype))
        self.emit(f"{self.blocks[-1]} = tl.cast({expression}, tl.{dtype})")
        return self.blocks[-1]

    def statements(self, count):
        kinds = [self.arithmetic] * 4 + [self.store, self.reduce, self.rearrange] * 2
        kinds += [
            self.convert,
            self.scan,
            self.dot,
            self.matmul,
            self.atomic,
            lambda _: self.load(self.shape()),
        ]
        for _ in range(count):
            kind = self.pick(kinds + [self.loop, self.loop, self.branch] * (self.depth < 3))
            kind(self.pick(self.blocks[-3:] if self.chance(0.7) else self.blocks))

    def shape(self):
        while math.prod(shape := [self.pick(SIZES) for _ in range(self.pick([1, 1, 2, 2, 2, 3]))]) > LARGEST:
            pass
        return tuple(shape)

    def like(self, shape, dtype):
        """An expression of this shape and dtype: from a known block if one fits, else from memory."""
        fitting = [b for b in self.blocks if b.shape == shape]
        fitting += [b for b in self.blocks if len(b.shape) in (0, len(shape)) and _stretches(b.shape, shape)]
        block = self.pick(fitting) if fitting and self.chance(0.7) else self.load(shape)
        text = _converted(block, dtype)
        return text if block.shape == shape else f"tl.broadcast_to({text}, {shape})"

    def offsets(self, shape, distinct):
        terms, span, axes = [self.pick(self.shifts)], 1, list(range(len(shape)))[::-1]
        if self.chance(0.3):
            self.random.shuffle(axes)
        gap = self.pick(["1"] * 5 + ["2", "-1", "stride"])
        for axis in axes:
            size, lanes = shape[axis], f"tl.arange(0, {shape[axis]})"
            forms = [lanes] * 5 + [f"remainder({lanes} + n, {size})", f"({lanes} ^ {size // 2})"]
            if not distinct:
                divisor = self.pick([2, 16, "n + 1"])
                forms += [f"quotient({lanes} + n, {divisor})", f"{lanes} * 0"] * (span < 32)
                forms += [f"remainder({lanes} + pid, n + 1)"]
            terms.append(f"({self.pick(forms)}){along(axis, len(shape))} * ({span} * {gap})")
            span = span * size + self.pick([0, 0, 1])
        if not distinct and self.chance(0.1):
            terms.append(f"({self.like(shape, 'int32')} & 63)")
        offsets = " + ".join(terms)
        return f"tl.cast({offsets}, tl.int64)" if self.chance(0.2) else f"({offsets})"

    def mask(self, shape):
        terms = ["(n > 20)"] if self.chance(0.1) else []
        for axis, size in enumerate(shape):
            lanes = f"(tl.arange(0, {size}) + {self.pick(self.shifts)})"
            forms = [f"{lanes} < n", f"{lanes} < {self.random.randint(0, size)}"] * 3 + [
                f"{lanes} >= n", f"{lanes} * 3 <= n", f"n - {lanes} > 2", f"({lanes} & 1) == 0",
                f"tl.cast({lanes} - 5, tl.uint32) < 20", f"remainder({lanes}, 16) < 11",
                f"{lanes} * stride < n",
            ]  # fmt: skip
            terms += [
                f"({self.pick(forms)}){along(axis, len(shape))}" for _ in range(self.pick([0, 1, 1, 2]))
            ]
        if self.chance(0.1):
            terms.append(f"({self.like(shape, 'int32')} > 0)")
        return self.pick([" & "] * 5 + [" | "]).join(terms)

    def load(self, shape):
        array = self.random.randrange(ARRAYS)
        pointers, mask = f"p{array} + {self.offsets(shape, False)}", self.mask(shape)
        return self.define(
            f"tl.load({pointers}{mask and f', {mask}, {self.other}'})", shape, self.dtypes[array]
        )

    def store(self, x):
        array = self.random.randrange(ARRAYS)
        pointers, mask = f"p{array} + {self.offsets(x.shape, True)}", self.mask(x.shape)
        self.emit(f"tl.store({pointers}, {_converted(x, self.dtypes[array])}{mask and f', {mask}'})")

    def atomic(self, x):
        for array in [k for k, dtype in enumerate(self.dtypes) if dtype in ("int32", "int64")][:1]:
            pointers, mask = f"p{array} + {self.offsets(x.shape, False)}", self.mask(x.shape)
            self.emit(f"tl.atomic_add({pointers}, {_converted(x, self.dtypes[array])}{mask and f', {mask}'})")

    def arithmetic(self, x):
        y = self.like(x.shape, x.dtype)
        forms = [f"{x} + {y}", f"{x} - {y}", f"{x} * {y}", f"tl.maximum({x}, {y})", f"{x} <= {y}"]
        forms.append(f"tl.where({self.mask(x.shape) or f'{x} < {y}'}, {x}, {y})")
        if x.dtype in FLOATS:
            forms += [f"{x} / (tl.abs({y}) + 1)", f"{x} / 3 + {y} / 7" if x.dtype != "float16" else f"-{x}"]
        else:
            divisor = f"({y} & 31) + 1"
            forms += [f"{x} ^ {y}", f"{x} >> ({y} & 7)", f"remainder({x}, {divisor})"]
            forms.append(f"quotient({x} >> 1, {divisor})")
        self.define(self.pick(forms), x.shape, x.dtype)

    def convert(self, x):
        dtype = self.pick(INTEGERS + FLOATS)
        self.define(_converted(x, dtype), x.shape, dtype)

    def reduce(self, x):
        if not x.shape:
            return
        axis, name = self.random.randrange(len(x.shape)), self.pick(["sum", "sum", "max", "min", "argmax"])
        operand, dtype = (x, x.dtype) if name in ("max", "min") else _summable(x)
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        result = self.define(f"tl.{name}({operand}, {axis})", shape, dtype)
        if shape and self.chance(0.6):
            self.define(f"tl.expand_dims({result}, {axis})", (*shape[:axis], 1, *shape[axis:]), dtype)

    def scan(self, x):
        if x.shape:
            (operand, dtype), axis = _summable(x), self.random.randrange(len(x.shape))
            self.define(f"tl.cumsum({operand}, {axis}, reverse={self.chance(0.3)})", x.shape, dtype)

    def rearrange(self, x):
        rank, size = len(x.shape), math.prod(x.shape)
        kind = self.pick(["permute", "permute", "reshape", "join", "gather"]) if rank else None
        if kind == "permute":
            order = tuple(self.random.sample(range(rank), rank))
            self.define(f"tl.permute({x}, {order})", [x.shape[k] for k in order], x.dtype)
        elif kind == "reshape":
            rows = self.pick([rows for rows in SIZES if rows <= size])
            self.define(f"tl.reshape({x}, ({rows}, {size // rows}))", (rows, size // rows), x.dtype)
        elif kind == "join" and x.shape[-1] == 2:
            self.define(f"tl.split({x})[{self.pick([0, 1])}]", x.shape[:-1], x.dtype)
        elif kind == "join" and size < LARGEST and rank < 3:
            self.define(f"tl.join({x}, {self.like(x.shape, x.dtype)})", (*x.shape, 2), x.dtype)
        elif kind == "gather":
            axis = self.random.randrange(rank)
            index = f"{self.like(x.shape, 'int32')} & {x.shape[axis] - 1}"
            self.define(f"tl.gather({x}, {index}, {axis})", x.shape, x.dtype)

    def matmul(self, _):
        memory = f"out + pid * {SLAB} + {8 * LARGEST}"
        for line in masked_matmul(self.random, f"m{len(self.lines)}", memory, self.pick(self.operands)):
            self.emit(line)

    def dot(self, x):
        if len(x.shape) == 2:
            rows, depth = x.shape
            columns = self.pick([size for size in SIZES if size * max(x.shape) <= LARGEST])
            blocks = [x, self.like((depth, columns), "int32"), self.like((rows, columns), "int32")]
            blocks[0] = _converted(x, "int32")
            types = [operand := self.pick(self.operands), operand, total := TOTALS[operand]]
            operands = (
                f"tl.cast(({block} & 7) - 3, tl.{to})" for block, to in zip(blocks, types, strict=True)
            )
            self.define(f"tl.dot({', '.join(operands)}, out_dtype=tl.{total})", (rows, columns), total)

    @contextmanager
    def nested(self, header, carried):
        """A body that ends by assigning to every carried block at once."""
        self.emit(header)
        blocks, shifts = list(self.blocks), list(self.shifts)
        self.depth += 1
        yield
        self.statements(self.random.randint(1, 3))
        values = [self.pick(["", f"{c} + "]) + self.like(c.shape, c.dtype) for c in carried]
        self.emit(f"{', '.join(map(str, carried))} = {', '.join(values)}")
        self.blocks, self.shifts, self.depth = blocks, shifts, self.depth - 1

    def carried(self, x):
        chosen = [x, *(self.pick([x, *self.blocks]) for _ in range(self.pick([0, 1, 2])))]
        # Triton does not carry a name that is assigned another name for the same value, so each gets its own.
        return [self.define(f"{block} + 0", block.shape, block.dtype) for block in chosen]

    def computed_scalar(self, x):
        """A name for 0 to 3, which depends on every element of a block, or of its product or scan."""
        known = len(self.blocks)
        self.pick([self.dot, self.dot, self.scan, self.reduce])(x)
        x = self.blocks[-1] if len(self.blocks) > known else x
        if x.shape and self.chance(0.5):
            self.store(x)  # Its mask must not limit what is computed of the block.
        total = _converted(x, "int32")
        for rank in range(len(x.shape), 0, -1):
            total = f"tl.{self.pick(['sum', 'sum', 'max'])}({total}, {self.random.randrange(rank)})"
        name = f"s{len(self.lines)}"
        self.emit(f"{name} = tl.cast({total} & 3, tl.int32)")
        self.shifts.append(name)
        return name

    def loop(self, x):
        scalar = self.computed_scalar(x) if self.chance(0.4) else None
        stop = scalar or "trips"
        bounds = self.pick([scalar, f"{scalar}, 3", f"0, 3, {scalar} + 1"]) if scalar else stop
        carried, array = self.carried(x), self.random.randrange(ARRAYS)
        counter, cursor, is_while = f"k{len(self.lines)}", f"q{len(self.lines)}", self.chance(0.3)
        self.emit(f"{cursor} = p{array} + {self.offsets(x.shape, False)}")
        if is_while:
            self.emit(f"{counter} = pid * 0")
        with self.nested(
            f"while {counter} < {stop}:" if is_while else f"for {counter} in range({bounds}):", carried
        ):
            self.shifts.append(f"{counter} * 8")
            self.define(f"tl.load({cursor})", x.shape, self.dtypes[array])
            self.emit(f"{cursor} = {cursor} + {self.pick([16, 'n', -3])}")
            if is_while:
                self.emit(f"{counter} = {counter} + 1")

    def branch(self, x):
        scalar = self.computed_scalar(x) if self.chance(0.4) else "(pid + n)"
        carried = self.carried(x)
        for header in [f"if {scalar} % {self.pick([2, 3])} == 0:", "else:"][: self.pick([1, 2])]:
            with self.nested(header, carried):
                pass


def _stretches(shape, to):
    return all(size in (1, other) for size, other in zip(shape, to, strict=False))


def _converted(block, dtype):
    """A float that does not fit an integer converts to anything, so it is replaced first."""
    if block.dtype in FLOATS and dtype in INTEGERS:
        return f"tl.cast(tl.cast(tl.where(tl.abs({block}) < 999, {block}, 1), tl.int32), tl.{dtype})"
    if dtype == "float16" and block.dtype not in FLOATS:
        return f"tl.cast({block} & 127, tl.float16)"
    return str(block) if block.dtype == dtype else f"tl.cast({block}, tl.{dtype})"


def _summable(block):
    """An expression whose sums are exact in any order, and its dtype."""
    if block.dtype in FLOATS:
        return f"tl.cast({_converted(block, 'int32')}, tl.float32)", "float32"
    return block, block.dtype
