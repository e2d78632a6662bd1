"""Code that Triton refuses, by the rule that explains it. scripts/count_explained_errors.py runs it too."""

import linecache
import runpy
import textwrap
import traceback

import triton

from gems.tools.lint import rules

BOOK = rules.load()
# Each case of IN_KERNEL stands in place of `y = x` in the skeleton, after those of these lines that it uses.
VARIABLES = {
    "square": "x.reshape(16, 16)",
    "half": "x.to(tl.float16).reshape(16, 16)",
    "packed": "tl.zeros([32, 32], tl.uint8)",
    "unsigned": "offsets.to(tl.uint32)",
    "tiles": "tl.make_tensor_descriptor(x_ptr, [n, 16], [16, 1], [8, 16])",
    "rows": "tl.make_tensor_descriptor(x_ptr, [n, 16], [16, 1], [1, 16])",
}
HELPERS = """
@triton.jit
def add(a, b):
    return a + b

@triton.jit(noinline=True)
def outlined(a):
    return a

@triton.jit
def either(a, n):
    if n > 2:
        return a
    return a, a

def plain(a):
    return a

LIMIT = 4
"""

IN_KERNEL = {
    "integer-out-of-range": [
        "y = offsets & 0x80000000",
        "y = offsets.to(tl.int8) + 200",
        "y = unsigned & -2",
        "y = offsets + 2**64",
        "y = tl.arange(2**32, 2**32 + 4)",
    ],
    "method-of-constant": [
        "y = BLOCK.to(tl.int64)",
        "y = x.to(BLOCK.dtype)",
        "y = x.shape[0].to(tl.float32)",
    ],
    "math-dtype": [
        "y = tl.exp(half)",
        "y = tl.sqrt(x.to(tl.bfloat16))",
        "y = tl.log(offsets)",
        "y = tl.sigmoid(half)",
        "y = tl.sqrt(n)",
        "y = tl.fdiv(offsets, offsets)",
        "y = tl.fdiv(x.to(tl.float64), x, approx=True)",
    ],
    "dot-dtypes": [
        "y = tl.dot(square, half)",
        "y = tl.dot(square.to(tl.int32), square)",
        "y = tl.dot(square, square.to(tl.int32))",
        "y = tl.dot(square.to(tl.uint8), square.to(tl.uint8))",
    ],
    "dot-shapes": [
        "y = tl.dot(x, x)",
        "y = tl.dot(square, tl.sum(square, 0))",
        "y = tl.dot(x.reshape(8, 32), square)",
        "y = tl.dot(x.reshape(2, 8, 16), x.reshape(1, 16, 16))",
    ],
    "dot-accumulator": [
        "y = tl.dot(square, square, tl.zeros([16, 32], tl.float32))",
        "y = tl.dot(half, half, half, out_dtype=tl.float32)",
        "y = tl.dot(half, half, out_dtype=tl.bfloat16)",
    ],
    "scaled-dot": [
        "y = tl.dot_scaled(half, None, 'fp4', half, None, 'fp16')",
        "y = tl.dot_scaled(half, None, 'fp16', half, None, 'fp16', lhs_k_pack=False)",
        "y = tl.dot_scaled(packed, tl.zeros([16, 1], tl.uint8), 'e4m3', packed, None, 'e4m3')",
        "y = tl.dot_scaled(packed, None, 'e4m3', packed, tl.zeros([16, 1], tl.uint8), 'e4m3')",
        "y = tl.dot_scaled(half, None, 'e2m1', half, None, 'fp16')",
        "y = tl.dot_scaled(half, None, 'e4m3', half, None, 'fp16')",
        "y = tl.dot_scaled(half.reshape(8, 32), None, 'fp16', half, None, 'fp16')",
        "y = tl.dot_scaled(half, None, 'fp16', half, None, 'fp16', out_dtype=tl.float16)",
        "y = tl.dot_scaled(packed, packed, 'e4m3', packed, None, 'e4m3')",
        "y = tl.dot_scaled(packed, None, 'e4m3', packed, packed, 'e4m3')",
    ],
    "mixed-signedness": ["y = unsigned // offsets", "y = offsets % unsigned"],
    "operand-types": [
        "y = x // 2",
        "y = x & 1",
        "y = ~x",
        "y = tl.xor_sum(x, 0)",
        "y = tl.reduce_or(x, 0)",
    ],
    "pointer-arithmetic": [
        "y = tl.load(x_ptr + offsets / 2)",
        "y = x_ptr + out_ptr",
        "y = x_ptr * 2",
        "y = -x_ptr",
    ],
    "not-a-pointer": [
        "y = tl.load(offsets)",
        "tl.store(x, out_ptr + offsets)",
        "tl.atomic_add(offsets, x)",
    ],
    "constant-pointer": ["tl.store(x_ptr.to(tl.pointer_type(tl.float32, const=True)), 1.0)"],
    "other-without-mask": ["y = tl.load(x_ptr + offsets % n, other=0.0)"],
    "mask-not-boolean": [
        "tl.store(out_ptr + offsets, x, mask=offsets)",
        "y = tl.load(x_ptr + offsets, mask=offsets)",
    ],
    "shape-mismatch": [
        "tl.store(out_ptr, x)",
        "y = tl.load(x_ptr, mask=mask)",
        "y = tl.load(x_ptr, mask=n > 0, other=x)",
        "tl.store(out_ptr + offsets, square)",
        "y = tl.broadcast_to(x, [4, BLOCK])",
        "y = tl.broadcast_to(x, [512])",
        "tl.store(out_ptr + offsets[:, None], x[None, :])",
        "y = tl.reduce((x, square), 0, add)",
        "y = tl.associative_scan((x, square), 0, add)",
    ],
    "pointer-indexing": ["y = x_ptr[0]", "y = x_ptr[n]", "y = x_ptr[offsets]", "out_ptr[offsets] = x"],
    "block-indexing": ["y = x[0]", "y = x[1:3]", "y = x[n]", "x[n] = 1.0", "y = x[:, :, None]"],
    "bad-axis": [
        "y = tl.sum(x, axis=1)",
        "y = tl.cumsum(x, axis=1)",
        "y = tl.expand_dims(x, 3)",
        "y = tl.expand_dims(x, (0, 0))",
        "y = tl.flip(x, 2)",
        "y = tl.gather(x, offsets, 1)",
        "y = tl.trans(x)",
        "y = tl.permute(square, (0, 1, 2))",
        "y = tl.permute(square, (1, 1))",
    ],
    "grid-axis": ["y = tl.program_id(3)", "y = tl.num_programs(3)"],
    "reshape-size": ["y = x.reshape(16, 8)"],
    "block-too-large": ["y = tl.zeros([2048, 1024], tl.float32)", "y = tl.arange(0, 2**21)"],
    "join-and-split": [
        "a, b = tl.split(square)",
        "a, b = tl.split(n)",
        "y = tl.cat(x, square)",
        "y = tl.cat(x, tl.sum(square, 0))",
        "y = tl.cat(square, square, can_reorder=True)",
    ],
    "sort-limits": [
        "y = tl.sort(square, dim=0)",
        "y = tl.topk(x, 3)",
        "y = tl.topk(x, 512)",
        "y = tl.topk(x, 0)",
    ],
    "gather-index": [
        "y = tl.gather(x, x, 0)",
        "y = tl.gather(square, offsets, 0)",
        "y = tl.gather(square, offsets.reshape(8, 32), 0)",
    ],
    "histogram-input": [
        "y = tl.histogram(x, 4)",
        "y = tl.histogram(offsets.reshape(16, 16), 4)",
        "y = tl.histogram(offsets.to(tl.int64), 4)",
    ],
    "bitcast-size": ["y = x.to(tl.int16, bitcast=True)"],
    "unsupported-cast": [
        "y = x.to(tl.float64, fp_downcast_rounding='rtz')",
        "y = x.to(tl.float8e4nv).to(tl.int32)",
        "y = x_ptr.to(tl.float32)",
    ],
    "atomic-dtype": [
        "tl.atomic_max(out_ptr.to(tl.pointer_type(tl.float16)), 1.0)",
        "tl.atomic_max(out_ptr.to(tl.pointer_type(tl.bfloat16)), 1.0)",
        "tl.atomic_add(out_ptr.to(tl.pointer_type(tl.int8)), 1)",
        "tl.atomic_cas(out_ptr.to(tl.pointer_type(tl.int8)), 0, 1)",
        "tiles.atomic_and([0, 0], tl.zeros([8, 16], tl.float32))",
        "tl.atomic_poll(x_ptr, 1.0)",
    ],
    "bad-option": [
        "y = tl.load(x_ptr, cache_modifier='.wb')",
        "y = tl.load(x_ptr, eviction_policy='last')",
        "tl.atomic_add(out_ptr, 1.0, sem='seq_cst')",
        "tl.atomic_add(out_ptr, 1.0, scope='block')",
        "y = tl.load(x_ptr, cache_modifier='.xx')",
        "y = tl.atomic_load(x_ptr, sem='release')",
        "tl.atomic_store(out_ptr, 1.0, sem='acquire')",
        "y = x.to(tl.float16, fp_downcast_rounding='up')",
        "y = tl.dot(square, square, input_precision='fp32')",
        "y = tl.dot(square, square, input_precision='ieee', allow_tf32=False)",
        "y = tl.maximum(x, x, propagate_nan=True)",
        "y = tl.make_tensor_descriptor(x_ptr, [n], [1], [16], padding_option='one')",
    ],
    "hint-values": [
        "y = tl.multiple_of(offsets, 4.0)",
        "y = tl.multiple_of(offsets[:, None], 4)",
        "y = tl.max_contiguous(offsets[:, None], 4)",
        "y = tl.max_constancy(offsets[:, None], 4)",
    ],
    "block-pointer": [
        "y = tl.make_block_ptr(x_ptr, [n], [1], [0], [BLOCK], [0])",
        "y = tl.advance(x_ptr, [1])",
    ],
    "descriptor-layout": [
        "y = tl.make_tensor_descriptor(x_ptr, [n], [1], [2])",
        "y = tl.make_tensor_descriptor(x_ptr, [n, n], [1, 16], [16, 16])",
        "y = tl.make_tensor_descriptor(x_ptr, [n, n], [1], [16, 16])",
        "y = tl.make_tensor_descriptor(x_ptr, [n, n], [16, 1], [16])",
        "y = tl.make_tensor_descriptor(x_ptr, [n, 5], [5, 1], [16, 16])",
        "y = tl.make_tensor_descriptor(x_ptr, [], [], [])",
        "y = tl.make_tensor_descriptor(n, [n], [1], [16])",
        "y = tl.make_tensor_descriptor(x_ptr.to(tl.pointer_type(tl.int32)), [n], [1], [16], 'nan')",
    ],
    "descriptor-access": [
        "y = tiles.load([0])",
        "y = tiles.load([n.to(tl.int64), 0])",
        "y = tiles.load([offsets, 0])",
        "y = tiles.load([n / 2, 0])",
        "tiles.store([0, 0], square)",
        "y = tiles.gather(offsets, 0)",
        "y = rows.gather(offsets[:, None], 0)",
        "y = rows.gather(offsets.to(tl.int64), 0)",
        "y = rows.gather(tl.arange(0, 4), 0)",
        "y = tl.make_tensor_descriptor(x_ptr, [n, 4], [4, 1], [1, 4]).gather(offsets, 0)",
        "rows.scatter(square, tl.arange(0, 4), 0)",
        "y = tl.make_tensor_descriptor(x_ptr, [n], [1], [16]).gather(offsets, 0)",
    ],
    "not-a-constant": [
        "for i in tl.static_range(n):\n    pass",
        "for i in tl.static_range(n, 4):\n    pass",
        "for i in tl.static_range(0, 4, n):\n    pass",
        "tl.static_assert(n > 0)",
        "tl.static_print(f'{n}')",
        "y = (x, x)[n]",
        "y = float(n)",
        "y = int(x)",
        "y = triton.cdiv(n, 4)",
        "y = tl.multiple_of(offsets, n)",
        "for i in tl.static_range(0, n):\n    pass",
    ],
    "arange-not-constant": ["y = tl.arange(0, n)", "y = tl.zeros([n], tl.float32)"],
    "arange-not-power-of-two": [
        "y = tl.arange(4, 4)",
        "y = tl.arange(0, 3)",
        "y = tl.zeros([3], tl.float32)",
    ],
    "static-assertion": ["tl.static_assert(BLOCK < 64)", "tl.static_assert(BLOCK < 64, 'too large')"],
    "constexpr-reassigned": [
        "BLOCK: tl.constexpr = 4",
        "for i in range(n):\n    BLOCK = BLOCK // 2",
        "for i in range(n):\n    BLOCK += i",
    ],
    "loop-range": [
        "for i in range(n / 2):\n    pass",
        "for i in range(offsets):\n    pass",
        "for i in range(offsets, n):\n    pass",
        "for i in range(0, n, offsets):\n    pass",
        "for i in tl.arange(0, 4):\n    pass",
        "for i in x:\n    pass",
        "for i in (1, 2):\n    pass",
        "for i in reversed(range(4)):\n    pass",
        "for i, j in enumerate((1, 2)):\n    pass",
    ],
    "loop-exit": ["for i in range(n):\n    if i > 2:\n        return", "while n > 0:\n    continue"],
    "branch-on-block": [
        "if mask:\n    pass",
        "y = x if mask else -x",
        "y = x\nwhile y < 4:\n    y += 1",
    ],
    "condition-type": ["if 1.5:\n    pass", "y = x if 'relu' else x"],
    "type-changes-in-loop": [
        "y = x if n > 2 else offsets",
        "if n > 2:\n    x = offsets",
        "if n > 2:\n    y = x\nelse:\n    y = offsets",
        "y = x\nfor i in range(n):\n    y = (x, x)",
        "y = either(x, n)",
        "y = 0.0\nfor i in range(n):\n    y += x",
    ],
    "unsupported-python": [
        "def twice(a):\n    return a + a",
        "y = lambda a: a",
        "y = {'a': x}",
        "try:\n    pass\nexcept ValueError:\n    pass",
        "raise ValueError",
        "y = [i for i in range(4)]",
        "y = [i + j for i in (1, 2) for j in (1, 2)]",
        "x.shape = 4",
        "a, *b = x, x, x",
        "a = b = x",
        "for i in range(n):\n    pass\nelse:\n    pass",
        "y = n in (1, 2)",
        "y = x @ x",
        "y = []\ny.append(x)",
    ],
    "unpacking": ["a, b = x", "a, b = x, x, x", "a, b, c = x, x"],
    "not-a-tensor": [
        "y = x + None",
        "y = tl.where(mask, x, None)",
        "y = x * 'a'",
        "p = None\ny = tl.load(p + offsets)",
        "y = tl.load(None)",
        "y = tiles",
    ],
    "no-such-method": ["y = x.float()", "y = x.mean()", "y = x_ptr.stride(0)", "y = x.size(0)"],
    "call-arguments": [
        "y = tl.sum(x, dim=0)",
        "y = tl.zeros([BLOCK])",
        "y = add(x)",
        "y = add(x, x, x)",
        "y = tl.arange(BLOCK)",
        "y = max(x)",
        "tl.static_assert(BLOCK > 1, 'BLOCK is', BLOCK)",
    ],
    "print-prefix": ["tl.device_print(x)", "print(x)", "tl.device_print('\N{GREEK SMALL LETTER MU}', x)"],
    "noinline-block": ["y = outlined(x)"],
    "host-function": [
        "y = plain(x)",
        "y = x.to(torch.float16)",
        "y = tl.zeros([4], torch.float32)",
    ],
    "undefined-name": ["y = abs(x)", "for i in range(n):\n    y = x"],
    "plain-global": ["y = LIMIT"],
    "power-operator": ["y = x**2", "y = 2**x"],
}

# Each stands in place of the skeleton's launch.
ON_HOST = {
    "outside-kernel": ["tl.arange(0, 4)", "list(tl.range(4))", "tl.exp(x)"],
    "launch-without-grid": ["add(x, x)"],
    "launch-arguments": [
        "kernel[(1,)](x, out, n)",
        "kernel[(1,)](x, out, n, 256, 4)",
        "kernel[(1,)](x, out, n, BLOCK=256, SIZE=4)",
        "kernel[(1,)](x, out, n, 256, BLOCK=256)",
        "triton.autotune([triton.Config({'BLOCK': b}) for b in (256, 512)], [])(kernel)"
        "[(1,)](x, out, n, BLOCK=256)",
    ],
    "argument-type": [
        "kernel[(1,)](x.numpy(), out, n, 256)",
        "kernel[(1,)](x, out, [n], 256)",
        "kernel[(1,)](x.cfloat(), out, n, 256)",
        "kernel[(1,)](x, out, 2**70, 256)",
    ],
    "grid-type": [
        "kernel[1](x, out, n, 256)",
    ],
}

# Triton 3.6 accepts these, or fails on them without a message of their own.
SINCE_TRITON_3_9 = {
    "y = tl.dot(half, half, half, out_dtype=tl.float32)",
    "y = x[:, :, None]",
    "y = tl.flip(x, 2)",
    "a, b = tl.split(n)",
    "y = tl.cat(square, square, can_reorder=True)",
    "y = tl.topk(x, 3)",
    "y = tl.topk(x, 512)",
    "y = tl.topk(x, 0)",
    "y = tl.histogram(offsets.to(tl.int64), 4)",
    "y = tl.atomic_load(x_ptr, sem='release')",
    "tl.atomic_store(out_ptr, 1.0, sem='acquire')",
    "tl.atomic_poll(x_ptr, 1.0)",
    "y = tl.fdiv(offsets, offsets)",
    "y = tl.fdiv(x.to(tl.float64), x, approx=True)",
    *IN_KERNEL["block-pointer"],
    "y = tl.make_tensor_descriptor(x_ptr, [n, 5], [5, 1], [16, 16])",
    "y = tl.make_tensor_descriptor(n, [n], [1], [16])",
    "tiles.store([0, 0], square)",
    "y = rows.gather(offsets.to(tl.int64), 0)",
    "def twice(a):\n    return a + a",
    "a, *b = x, x, x",
    "a, b = x, x, x",
    "a, b, c = x, x",
}
IS_OLDER_TRITON = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9)


def programs():
    """Each case's rule, its code, and the whole program."""
    skeleton = BOOK.skeleton.replace("@triton.jit", HELPERS + "@triton.jit") + "\n"
    for rule, cases in IN_KERNEL.items():
        for case in cases:
            body = "".join(f"{name} = {value}\n" for name, value in VARIABLES.items() if name in case) + case
            yield rule, case, skeleton.replace("    y = x\n", textwrap.indent(body, "    ") + "\n")
    for rule, cases in ON_HOST.items():
        for case in cases:
            yield rule, case, skeleton.rstrip().rpartition("\n")[0] + f"\n{case}\n"


def error_of(program, folder):
    path = folder / "example.py"
    path.write_text(program, encoding="utf-8")
    linecache.checkcache(str(path))
    try:
        runpy.run_path(str(path))
    except Exception as error:
        return error
    return None


def printed(error):
    return "".join(traceback.format_exception(error))
