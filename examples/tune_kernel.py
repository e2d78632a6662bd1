"""A kernel of your own for the tuner: `gems tune examples/tune_kernel.py:add_bias --shape 2048x2048`."""

import triton
import triton.language as tl

import gems


@gems.tunable
@triton.jit
def add_bias(x_ptr, bias_ptr, out_ptr, rows, columns, BLOCK_P: tl.constexpr, BLOCK_D: tl.constexpr):
    p = tl.program_id(1) * BLOCK_P + tl.arange(0, BLOCK_P)[:, None]
    d = tl.program_id(0) * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    inside = (p < rows) & (d < columns)
    total = tl.load(x_ptr + p * columns + d, inside) + tl.load(bias_ptr + d, d < columns)
    tl.store(out_ptr + p * columns + d, total, inside)


def inputs(make, rows, columns):
    return [make(rows, columns), make(columns)]


def run(x, bias):
    (rows, columns), out = x.shape, x.new_empty(x.shape)

    def grid(tiles):
        return triton.cdiv(columns, tiles["BLOCK_D"]), triton.cdiv(rows, tiles["BLOCK_P"])

    add_bias[grid](x, bias, out, rows, columns, BLOCK_P=16, BLOCK_D=16)
    return out


def reference(x, bias):
    return x + bias
