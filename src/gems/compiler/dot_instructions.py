"""The table of instructions that `dot` chooses from.

All but `fma` multiply a *group* of neighbours along the inner dimension, and add the products to one
32-bit total. A group fills a *word* of 32 or 64 bits, and operands are moved and broadcast word by word.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..runtime.target import Target
from .ir import BF16, I8, Element, Op

TILE_SIDE = 16  # An AMX register holds this many rows of this many words.


class ProductShape(NamedTuple):
    rows: int
    columns: int
    depth: int


class RegisterTile(NamedTuple):
    """The part of a product whose totals stay in registers."""

    rows: int
    columns: int


@dataclass(frozen=True)
class DotInstruction:
    name: str
    operand: Element | None = None  # None: the type of the totals.
    group: int = 1
    features: str = ""  # LLVM's names for what the CPU must have.
    intrinsic: str = ""  # `{bits}` stands for the width of a vector.
    parameter: str = "i32"  # The element type as which the intrinsic takes its operands.
    rows: int = 1  # Of totals in one register.
    is_left_unsigned: bool = False
    only_on_amd: bool = False

    @property
    def is_amx(self) -> bool:
        return self.rows == TILE_SIDE

    @property
    def smallest(self) -> ProductShape:
        words = max(self.rows, 4)  # A block must have four each way to be transposed in registers.
        return ProductShape(self.rows, words, words * self.group)

    def runs_well_on(self, target: Target) -> bool:
        return all(map(target.has, self.features.split())) and (target.is_amd or not self.only_on_amd)

    def register_tile(self, product: Op, target: Target) -> RegisterTile:
        """As many totals as leave registers for a row of operands. A narrow tile is taller instead."""
        if self.is_amx:
            return RegisterTile(2 * TILE_SIDE, min(2 * TILE_SIDE, product.result.shape[-1]))
        lanes = target.vector_bytes // product.result.element.size
        # Six rows of this width take three quarters of the registers: 6 x 2 of 16, or 6 x 4 of 32.
        widest = target.vector_registers // 8 * lanes
        columns = min(widest, product.result.shape[-1])
        if columns == widest:
            return RegisterTile(6, columns)
        return RegisterTile(target.vector_registers // 2 // max(columns // lanes, 1), columns)


FMA = DotInstruction("fma")
# The fastest first.
_TABLE = (
    DotInstruction("tdpbf16ps", BF16, 2, "amx-tile amx-bf16", "x86.tdpbf16ps", rows=TILE_SIDE),
    DotInstruction("tdpbssd", I8, 4, "amx-tile amx-int8", "x86.tdpbssd", rows=TILE_SIDE),
    # On Intel's cores this is slower than widening to fp32.
    DotInstruction(
        "vdpbf16ps", BF16, 2, "avx512bf16 avx512vl", "x86.avx512bf16.dpbf16ps.{bits}", "bfloat",
        only_on_amd=True,
    ),
    DotInstruction(
        "vpdpbusd", I8, 4, "avx512vnni avx512vl", "x86.avx512.vpdpbusd.{bits}", is_left_unsigned=True
    ),
    DotInstruction("vex-vpdpbusd", I8, 4, "avxvnni", "x86.avx512.vpdpbusd.{bits}", is_left_unsigned=True),
    DotInstruction("bfmmla", BF16, 4, "bf16", "aarch64.neon.bfmmla", "bfloat", rows=2),
    DotInstruction("smmla", I8, 8, "i8mm", "aarch64.neon.smmla.v4i32.v16i8", "i8", rows=2),
    DotInstruction("sdot", I8, 4, "dotprod", "aarch64.neon.sdot.v4i32.v16i8", "i8"),
)  # fmt: skip
INSTRUCTIONS = {instruction.name: instruction for instruction in (*_TABLE, FMA)}


def available(target: Target) -> list[DotInstruction]:
    """Those that beat `fma` on this CPU."""
    return [instruction for instruction in _TABLE if instruction.runs_well_on(target)]


def choose(product: Op, target: Target) -> DotInstruction:
    left, right = product.operands[:2]
    extents = ProductShape(left.shape[-2], right.shape[-1], left.shape[-1])
    for instruction in available(target):
        is_large_enough = all(
            size >= least for size, least in zip(extents, instruction.smallest, strict=True)
        )
        takes_operands = {_exact_type(left.element), _exact_type(right.element)} == {instruction.operand}
        if is_large_enough and takes_operands and product.result.element.bits == 32:
            return instruction
    return FMA


def _exact_type(element: Element) -> Element:
    """bf16 holds every value of the fp8 formats."""
    return BF16 if element.is_float and element.bits == 8 else element
