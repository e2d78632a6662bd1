"""Runs on the installed example plug-in, and gives its vendor more ops through `gems.plugin`."""

import os
import sys

os.environ.update(ACME_PRESENT="1", GEMS_VENDOR="acme")

import torch
import triton
import triton.language as tl

import gems
from gems import plugin


@plugin.pointwise("sin", plugin.Rule(dtypes=frozenset({torch.float32}), to_float=True), vendor="acme")
@triton.jit
def marked_sine(x):
    return x + 100


@triton.jit
def copy_rows(x_ptr, out_ptr, row_stride, column_stride, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * row_stride + column * column_stride, column < columns)
    tl.store(out_ptr + row * columns + column, x, column < columns)


planned = []


@plugin.op("t_copy", dtypes=frozenset({torch.float32}), out=False, vendor="acme")
def negated_transpose(x):
    plugin.require(x.ndim == 2, "no matrix")
    if x.numel > 100:
        plugin.decline("too large for acme")
    block = plugin.tiles("elementwise", layout="flat", itemsize=4, elements=x.numel)["BLOCK"]
    repeated = x.as_strided((1, 2), (0, 1), skip=1).expand((3, 2))
    planned.append((isinstance(x, plugin.Array), x.is_contiguous, tuple(repeated.shape), block))
    turned = x.permute((1, 0))
    out = plugin.empty(turned.shape, x.dtype)
    plugin.launch(copy_rows, (turned.shape[0],), turned, out, *turned.strides, turned.shape[1], BLOCK=block)
    return plugin.call("neg.default", out)


assert gems.vendor() == "acme" and gems.device().type == "cpu"
assert isinstance(plugin.CPU, plugin.Backend) and isinstance(plugin.TO_FLOAT, plugin.Rule)
other = plugin.Backend(
    "other",
    "npu",
    "PrivateUse1",
    lambda: False,
    missing_dtypes=frozenset({torch.float64}),
    max_warps=8,
    max_grid=(9, 9, 9),
    tables=(plugin.GPU_TABLES,),
    features=lambda: frozenset({"v2"}),
    workers=lambda: 4,
)
assert other.max_warps == 8 and os.path.isdir(plugin.GPU_TABLES)

x, matrix, large = torch.linspace(-3, 3, 1000), torch.arange(6.0).view(2, 3), torch.ones(20, 20)
exact = x.double()
with gems.use_gems(only=["cos", "sin", "t_copy"], force=True), gems.record() as calls:
    cosine, wide_cosine, sine = x.cos(), exact.cos(), x.sin()
    turned, unturned, declined = torch.t_copy(matrix), torch.t_copy(x), torch.t_copy(large)

torch.testing.assert_close(cosine, wide_cosine.float(), rtol=0, atol=1e-6)
assert "gems_acme.ops" in sys.modules
assert torch.equal(sine, x + 100)
assert torch.equal(turned, -matrix.T) and torch.equal(unturned, x) and torch.equal(declined, large)
assert set(planned) == {(True, True, (3, 2), 256)}
assert calls.handled == {"cos.default": 1, "sin.default": 1, "t_copy.default": 1}
assert sorted(name for name, _ in calls.fallbacks) == ["cos.default", "t_copy.default", "t_copy.default"]
assert {("t_copy.default", "no matrix"), ("t_copy.default", "too large for acme")} < set(calls.fallbacks)
