"""What is fused into one launch, and that it changes no result."""

import pytest
import torch
import torch.nn.functional as F

import gems
from tests.support import make

from .support import check, compiled, kernels, launches


def small(*shape, **options):
    return make(*shape, low=-1, high=1, **options)


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotary(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin


@pytest.mark.quick
def test_a_chain_of_pointwise_ops_is_one_launch(plans):
    calls = check(lambda x, y: torch.where(x > y, (x * 2).sin(), y.T.mT.exp()), small(33, 70), small(1, 70))
    assert kernels(plans[0]) == [
        "elementwise",
        "elementwise",
    ]  # The exponentials are not computed for each row.
    assert calls.handled == dict.fromkeys(
        ["gt.Tensor", "mul.Tensor", "sin.default", "exp.default", "where.self"], 1
    )


@pytest.mark.parametrize(
    ("function", "shapes", "kernel"),
    [
        (rms_norm, [(2, 9, 100), (100,)], "normalize"),
        (lambda x, y: F.layer_norm(x + y, (100,)).relu(), [(18, 100), (18, 100)], "normalize"),
        (lambda x, y: (x * y).sum(0).sqrt(), [(70, 40), (40,)], "reduce"),
        (rotary, [(2, 3, 9, 32), (9, 32), (9, 32)], "elementwise"),
        (lambda x, w, b: F.gelu(F.linear(x, w, b)) + x, [(2, 35, 72), (72, 72), (72,)], "tiled_product"),
        (lambda x, w, r: F.silu(x @ w.T) * r, [(1, 48), (72, 48), (1, 72)], "row_product"),
    ],
    ids=["rms-norm", "layer-norm", "sum", "rotary", "linear", "one-row"],
)  # fmt: skip
def test_one_launch_gives_the_bits_of_separate_ones(plans, function, shapes, kernel):
    inputs = [small(*shape, dtype=torch.bfloat16) for shape in shapes]
    with gems.use_gems(force=True):
        separate = function(*inputs)
    # A GPU's compiler makes one multiply-add of a half-precision product and sum, and rounds only once.
    rounding = 2**-7 if function is rotary and gems.device().type != "cpu" else 0
    torch.testing.assert_close(compiled(function)(*inputs), separate, rtol=0, atol=rounding, equal_nan=True)
    assert kernels(plans[0]) == [kernel]


def test_an_epilogue_after_a_product_that_is_split_along_its_depth(plans):
    check(lambda a, b: (a @ b).relu() + 1, small(6, 9000), small(9000, 5), tolerance=1e-4)
    assert kernels(plans[0])[-1] == "elementwise"


@pytest.mark.parametrize(
    ("image", "weight", "groups"),
    [
        ((2, 20, 9, 8), (24, 20, 3, 3), 1),
        ((2, 64, 14, 14), (64, 64, 3, 3), 1),
        ((2, 40, 9, 8), (40, 1, 3, 3), 40),
    ],
    ids=["dense", "winograd", "depthwise"],
)  # fmt: skip
def test_a_convolution_adds_the_residual_and_activates(plans, image, weight, groups):
    x, residual = (
        small(image[0], channels, *image[2:]).contiguous(memory_format=torch.channels_last)
        for channels in (image[1], weight[0])
    )

    def block(x, weight, scale, residual):
        return F.relu6(F.conv2d(x, weight, padding=1, groups=groups) * scale + residual)

    check(block, x, small(*weight), small(weight[0], 1, 1), residual, tolerance=1e-4)
    assert launches(plans[0])[-1][1] == {"convolution", "mul", "add", "hardtanh"}


@pytest.mark.parametrize("leading", [(2, 3), (5,)], ids=["heads", "batch"])
def test_attention_that_is_written_out(plans, leading):
    def attention(q, k, v, mask):
        return (q @ k.mT / 4 + mask).softmax(-1) @ v

    mask = small(20, 30)
    mask[3], mask[4, 10:] = -torch.inf, -torch.inf
    check(attention, small(*leading, 20, 16), small(*leading, 30, 16), small(*leading, 30, 16), mask)
    assert kernels(plans[0])[0] == "attend"


def test_attention_whose_weights_are_returned_stays_as_it_is(plans):
    def attention(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    check(attention, small(2, 20, 16), small(2, 30, 16), small(2, 30, 16))
    assert "attend" not in kernels(plans[0])


@pytest.mark.skipif(gems.device().type != "cpu", reason="the pattern is that of the CPU's attention")
def test_repeated_key_heads_are_not_copied(plans):
    def attention(q, k, v):
        k, v = (each[:, :, None].expand(2, 2, 3, 30, 16).reshape(2, 6, 30, 16) for each in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    check(attention, small(2, 6, 20, 16), small(2, 2, 30, 16), small(2, 2, 30, 16))
    assert kernels(plans[0]) == ["attend"]


def test_padding_becomes_the_convolutions_own(plans):
    def padded(x, weight):
        return F.conv2d(F.pad(x, (0, 1, 2, 1)), weight, stride=2, padding=(0, 1))

    check(padded, small(2, 20, 9, 8), small(24, 20, 3, 3), tolerance=1e-4)
    assert all(ops == {"padded_convolution"} for _, ops in launches(plans[0]))


def test_a_write_does_not_overtake_a_read():
    def swap(x, y):
        old = x.T * 2
        x.copy_(y + old)
        y.copy_(old)

    actual, expected = (
        [torch.arange(1600.0, device=gems.device()).view(40, 40) + k for k in (0, 1)] for _ in "ab"
    )
    compiled(swap)(*actual)
    swap(*expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
