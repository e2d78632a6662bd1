"""`dot` in Intel's Advanced Matrix Extensions, whose eight registers each hold a matrix, called a tile.

Four hold totals, as a square of two by two. Two hold parts of the left operand, and two of the right, so four
loads feed four products. Intel's Software Developer's Manual defines the instructions, and under LDTILECFG
the layout of their configuration.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

from ..dot_instructions import INSTRUCTIONS, TILE_SIDE
from .buffers import Buffer
from .builder import Builder
from .context import Context
from .panel import Panel
from .registers import Reg

_REGISTERS, _FIRST_LEFT, _FIRST_RIGHT = 8, 4, 6
# Palette 1, then the bytes in a row of each register, then its rows.
_CONFIGURATION = struct.pack("<B15x8H16x8B8x", 1, *[4 * TILE_SIDE] * _REGISTERS, *[TILE_SIDE] * _REGISTERS)


@contextmanager
def tiles_configured(context: Context) -> Iterator[None]:
    """Around a whole program, because configuring takes as long as a small product."""
    code, dots = context.code, (op for op in context.storage.order.ops if op.name == "dot")
    if not any(INSTRUCTIONS[dot.attributes["instruction"]].is_amx for dot in dots):
        yield
        return
    configuration = code.stack(f"[{len(_CONFIGURATION)} x i8]")
    configuration.store(code.vector("i8", _CONFIGURATION))
    code.call("llvm.x86.ldtilecfg", [configuration])
    yield
    code.call("llvm.x86.tilerelease", [])  # Or each context switch would save the registers.


class AmxPanel(Panel):
    def lower_tile(self, first_row: Reg, height: int) -> None:
        rows = [first_row + k for k in range(0, height, TILE_SIDE)]
        columns = [self.column + k for k in range(0, self.width, TILE_SIDE)]
        corners = list(product(rows, columns))
        self._start(corners)
        with self.code.counting(0, self.steps, TILE_SIDE) as step:
            # A register is loaded just before its first use, while the previous product still runs.
            for total, (i, j) in enumerate(product(range(len(rows)), range(len(columns)))):
                if j == 0:
                    self._stream_left(_FIRST_LEFT + i, rows[i], step)
                if i == 0:
                    self._move("tileloadd64", _FIRST_RIGHT + j, self.right, step, columns[j])
                registers = _numbers(self.code, total, _FIRST_LEFT + i, _FIRST_RIGHT + j)
                self.code.call(f"llvm.{self.instruction.intrinsic}", registers)
        for total, corner in enumerate(corners):
            self._move("tilestored64", total, self.result, *corner)

    def _start(self, corners: list[tuple[Reg, Reg]]) -> None:
        clear, load = self.code.branch(self.starts_from_zero)
        for total, corner in enumerate(corners):
            with self.code.within(clear):
                self.code.call("llvm.x86.tilezero", _numbers(self.code, total))
            if self.starts_from_zero.constant != 1:
                with self.code.within(load):
                    self._move("tileloadd64", total, self.context.buffer(self.op.operands[2]), *corner)

    def _stream_left(self, register: int, row: Reg, step: Reg) -> None:
        """With a hint of no reuse, so that it does not push the right operand's panel out of L1."""
        corner = self.left.address(row, step * self.right.element.size)
        self.code.call("llvm.x86.tileloaddt164", [*_numbers(self.code, register), corner, self.left.stride])

    def _move(self, intrinsic: str, register: int, buffer: Buffer, row: Reg, column: Reg) -> None:
        corner = buffer.address([*self.batch, row, column])
        stride = self.code.integer((buffer.panel or buffer.shape[-1]) * buffer.element.size)
        self.code.call(f"llvm.x86.{intrinsic}", [*_numbers(self.code, register), corner, stride])


def _numbers(code: Builder, *registers: int) -> list[Reg]:
    return [code.constant("i8", register) for register in registers]
