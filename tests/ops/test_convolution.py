"""Convolutions at sizes that cross tiles, along each of their paths."""

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.backends import tiles
from gems.dispatch.entry import forget_plans
from tests.support import DEVICE, check, check_raises, make

SERVED = ["convolution.default", "convolution_backward.default"]
PLAIN = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        pytest.param((2, 70, 20, 18), (80, 70, 3, 3), {"padding": 1}, marks=pytest.mark.quick),
        ((2, 3, 64, 64), (40, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((3, 20, 8, 6), (24, 20, 1, 1), {}),
        ((3, 20, 7, 7), (24, 20, 1, 1), {"stride": 2}),
        ((2, 70, 19, 17), (70, 1, 3, 3), {"padding": 1, "groups": 70}),
        ((2, 4, 50), (8, 1, 4), {"padding": 9, "stride": 4, "dilation": 6, "groups": 4}),
        ((2, 6, 7, 8, 9), (4, 3, 2, 3, 2), {"padding": (0, 2, 1), "stride": (1, 2, 1), "groups": 2}),
    ],
    ids=["3x3", "stem", "pointwise", "strided-pointwise", "depthwise", "dilated-1d", "grouped-3d"],
)
@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels-last"])
def test_convolution(image, weight, options, layout):
    arguments = layout(make(*image)), make(*weight), make(weight[0])
    check(PLAIN[len(image) - 2], *arguments, **options, served=SERVED, grad=True)


@pytest.mark.parametrize(
    ("image", "taps", "options", "dtype"),
    [
        ((2, 70, 30, 28), (3, 3), {"padding": 1, "stride": 2}, torch.float32),
        ((3, 40, 26, 25), (5, 5), {"padding": (1, 4), "dilation": (1, 2)}, torch.bfloat16),
        ((2, 40, 700), (4,), {"padding": 3}, torch.float64),
        ((2, 5, 1, 6, 7), (3, 2, 3), {"padding": (2, 1, 1), "dilation": (1, 2, 1)}, torch.float32),
        ((3, 2, 131, 75), (3, 2), {"stride": (3, 2)}, torch.float32),
        ((101, 3, 9, 7), (3, 3), {"padding": (0, 1)}, torch.float32),
    ],
    ids=["strided", "many-taps", "causal", "3d", "several-bands", "many-small-planes"],
)
@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels-last"])
def test_depthwise(image, taps, options, dtype, layout):
    x, weight = layout(make(*image, dtype=dtype)), make(image[1], 1, *taps, dtype=dtype)
    check(PLAIN[len(taps)], x, weight, groups=image[1], **options, served=SERVED, grad=True)


@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels-last"])
def test_a_nan_at_the_edge_does_not_reach_the_next_row_or_plane(layout):
    x = make(4, 70, 19, 17)
    x[1, 35, -1, -1] = x[2, 35, 9, 0] = torch.nan
    out = check(F.conv2d, layout(x), make(70, 1, 3, 3), make(70), padding=1, groups=70, served=SERVED[0])
    assert out.isnan().sum() == 4 + 6


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((2, 6, 9, 8), (6, 5, 4, 3), {"stride": 2, "padding": (1, 3), "output_padding": 1}),
        ((2, 6, 9), (6, 1, 2), {"stride": 5, "dilation": 2, "output_padding": 3, "groups": 6}),
        ((2, 32, 9, 8), (32, 3, 4, 3), {"stride": 2, "padding": (1, 3), "dilation": (1, 2), "groups": 2}),
        ((2, 5, 3, 4), (5, 12, 6, 5), {"stride": 6, "output_padding": 2}),
    ],
    ids=["cropped", "outputs-that-no-tap-reaches", "few-channels", "many-phases"],
)
def test_transposed(image, weight, options):
    bias = make(weight[1] * options.get("groups", 1))
    check(TRANSPOSED[len(image) - 2], make(*image), make(*weight), bias, **options, served=SERVED, grad=True)


def kernels_of(function, *arguments, **options):
    with gems.use_gems(force=True), torch.profiler.profile() as profile:
        function(*arguments, **options)
    return {event.name for event in profile.events()}


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only CPUs take stencils")
def test_the_planar_stencil_of_avx512_on_any_cpu(monkeypatch):
    def with_planar_stencils(backend, table, facts, row):
        return {"COLUMNS": 8, "ROWS": 2, "pixels": 256} if table == "planar_stencil" else row

    arguments, options = (make(2, 5, 30, 21), make(5, 1, 3, 2), make(5)), {"padding": 1, "stride": (1, 2)}
    monkeypatch.setattr(tiles, "adjusters", [with_planar_stencils])
    forget_plans()
    try:
        check(F.conv2d, *arguments, groups=5, **options, served=SERVED, grad=True)
        assert "_planar_stencil" in kernels_of(F.conv2d, *arguments, groups=5, **options)
    finally:
        forget_plans()


@pytest.mark.parametrize(
    ("function", "image", "weight", "padding"),
    [
        (F.conv2d, (3, 70, 23, 30), (150, 70, 3, 3), 1),
        (F.conv2d, (13, 130, 7, 6), (50, 130, 3, 3), (0, 3)),
        (F.conv_transpose2d, (2, 64, 12, 13), (64, 64, 3, 3), (2, 0)),
    ],
    ids=["odd-sides", "wide-padding", "transposed"],
)
@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["planar", "channels-last"])
def test_winograd(function, image, weight, padding, layout):
    arguments = layout(make(*image)), layout(make(*weight)), make(weight[0])
    check(function, *arguments, padding=padding, served=SERVED, grad=True)
    assert DEVICE.type != "cpu" or "_winograd" in kernels_of(function, *arguments, padding=padding)


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only CPUs use Winograd's transforms")
@pytest.mark.parametrize("value", [torch.inf, torch.nan, 3e38])
def test_winograd_leaves_what_is_not_finite_to_torch(value):
    x, weight = make(2, 64, 12, 12), make(64, 64, 3, 3).abs() / 20
    grad = make(*x.shape).abs() / 20
    x[1, 5, 3:7, 7] = value
    options = None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [False, True, False]
    check(F.conv2d, x, weight, padding=1, served=[], fallbacks=SERVED[0], exact=True)
    check(
        torch.ops.aten.convolution_backward,
        grad,
        x,
        weight,
        *options,
        served=[],
        fallbacks=SERVED[1],
        exact=True,
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_long_sums_keep_their_precision(dtype):
    x, weight = make(4, 16, 32, 32, dtype=dtype), make(16, 16, 3, 3, dtype=dtype)
    check(F.conv2d, x, weight, padding=1, served=SERVED, grad=True)


def test_nan_reaches_only_its_windows():
    x = make(2, 3, 9, 9)
    x[0, 1, 4, 8] = torch.nan
    assert check(F.conv2d, x, make(4, 3, 3, 3), served=SERVED[0]).isnan().sum() == 4 * 3


def test_errors():
    check_raises(F.conv2d, make(1, 3, 2, 2), make(4, 3, 3, 3))
    check_raises(F.conv2d, make(1, 3, 5, 5), make(4, 2, 3, 3))
    check_raises(F.conv2d, make(1, 3, 5, 5), make(4, 3, 3, 3), make(3))
