"""Pools at sizes that cross tiles, with ties and non-finite values."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import gems
from tests.support import DEVICE, check, check_raises, make

layouts = pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=["planar", "channels-last"]
)


def both_ways(name):
    return [f"{name}.default", f"{name}_backward.default"]


@layouts
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"kernel_size": 3, "stride": 2, "padding": 1}, marks=pytest.mark.quick),
        {"kernel_size": (3, 2), "stride": (1, 3), "padding": 1, "dilation": (3, 2), "ceil_mode": True},
    ],
    ids=["resnet", "dilated"],
)
def test_max_pool_gives_ties_to_the_first(layout, options):
    x = make(2, 70, 37, 30, low=0, high=3).floor().to(memory_format=layout)
    check(
        F.max_pool2d,
        x,
        **options,
        return_indices=True,
        served=both_ways("max_pool2d_with_indices"),
        grad=True,
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "options"),
    [
        ((2, 70, 37, 30), torch.float32, torch.contiguous_format, ([3, 3], [2, 2], [1, 1])),
        ((2, 70, 37, 30), torch.float32, torch.channels_last, ([3, 2], [1, 3], [1], [3, 2], True)),
        ((3, 9, 8), torch.bfloat16, torch.contiguous_format, ([2],)),
        ((0, 3, 9, 8), torch.float64, torch.contiguous_format, ([2],)),
    ],
    ids=["resnet", "dilated", "no batch", "empty"],
)
def test_max_pool_gradient_without_indices(shape, dtype, layout, options):
    x = make(*shape, low=0, high=3, dtype=dtype).floor().to(memory_format=layout)
    x[..., 1, 1] = torch.nan
    out = torch.max_pool2d(x.requires_grad_(), *options)
    grad = make(*out.shape, dtype=dtype).round()  # Sums of these are exact in any order.
    with gems.use_gems(force=True), gems.record() as calls:
        ours = torch.ops.aten.max_pool2d_backward(grad, x.detach(), *options)
    assert calls.handled == {"max_pool2d_backward.default": 1}
    (expected,) = torch.autograd.grad(out, x, grad)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, check_stride=True)


def test_max_pool_gradient_without_indices_has_nothing_to_fall_back_on():
    backward, x, grad = torch.ops.aten.max_pool2d_backward, make(1, 2, 4, 4), make(1, 2, 2, 2)
    bad_calls = {"invalid argument": (grad, x, [3]), "dtype int64": (grad.long(), x.long(), [2])}
    for reason, arguments in bad_calls.items():
        message = rf"max_pool2d_backward.default \({reason}\), and torch has no \w+ kernel"
        with gems.use_gems("max_pool2d_backward", force=True), pytest.raises(RuntimeError, match=message):
            backward(*arguments)
    with pytest.raises(NotImplementedError, match="Could not run"):
        backward(grad, x, [2])


def test_max_pool_of_non_finite_values():
    x = make(2, 3, 12, 12)
    x[x < 3], x[x > 8] = -torch.inf, torch.nan
    check(F.max_pool2d, x, 3, 2, 1, return_indices=True, served="max_pool2d_with_indices.default", exact=True)


@pytest.mark.parametrize("size", [(4, 5, 7), (13, 3, 20)], ids=["smaller", "larger"])
def test_adaptive_windows_of_uneven_lengths(size):
    x = make(2, 3, 6, 9, 11)
    check(F.adaptive_max_pool3d, x, size, True, served=both_ways("adaptive_max_pool3d"), grad=True)
    check(F.adaptive_avg_pool3d, x, size, served=both_ways("_adaptive_avg_pool3d"), grad=True)


def test_a_small_window_with_channels_last_is_averaged_in_one_pass():
    x = make(2, 20, 15, 12).to(memory_format=torch.channels_last)
    check(F.avg_pool2d, x, 3, 2, ceil_mode=True, served=both_ways("avg_pool2d"), grad=True)


@layouts
@pytest.mark.parametrize("options", [{}, {"count_include_pad": False}, {"divisor_override": -5}], ids=str)
def test_average_pool_at_the_edges(layout, options):
    x = make(2, 20, 38, 30).to(memory_format=layout)
    pool = partial(F.avg_pool2d, kernel_size=(3, 8), stride=2, padding=1, ceil_mode=True, **options)
    if DEVICE.type != "cuda" or x.is_contiguous():
        check(pool, x, served=both_ways("avg_pool2d"), grad=True)
        return
    # Stock's channels-last gradient on CUDA forgets the padding, so gems' is held to the CPU's.
    out = check(pool, x, served="avg_pool2d.default")
    cotangent, on_host = make(*out.shape), x.cpu().requires_grad_()
    with gems.use_gems(force=True), gems.record() as calls:
        (ours,) = torch.autograd.grad(pool(x.requires_grad_()), x, cotangent)
    assert calls.handled["avg_pool2d_backward.default"]
    torch.testing.assert_close(ours.cpu(), *torch.autograd.grad(pool(on_host), on_host, cotangent.cpu()))


@pytest.mark.parametrize(
    ("pool", "name"),
    [
        (F.max_pool3d, "max_pool3d_with_indices"),
        (F.avg_pool3d, "avg_pool3d"),
        (F.adaptive_max_pool3d, "adaptive_max_pool3d"),
        (F.adaptive_avg_pool3d, "_adaptive_avg_pool3d"),
        (F.max_pool2d, "max_pool2d_with_indices"),
        (F.avg_pool2d, "avg_pool2d"),
        (F.adaptive_max_pool2d, "adaptive_max_pool2d"),
        (F.adaptive_avg_pool2d, "_adaptive_avg_pool2d"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_channels_last_without_a_batch(pool, name):
    def channels_last(x):
        return x.movedim(0, -1).contiguous().movedim(-1, 0)

    def both_passes(x, lay_out_gradient):
        out = pool(x.requires_grad_(), 2)
        return out, *torch.autograd.grad(out, x, lay_out_gradient(out.detach()))

    x = make(3, 4, 5, 6) if "3d" in name else make(3, 5, 6)
    for lay_out, lay_out_gradient in itertools.product([channels_last, torch.Tensor.contiguous], repeat=2):
        check(
            partial(both_passes, lay_out_gradient=lay_out_gradient),
            lay_out(x).clone(),
            served=both_ways(name),
        )


def test_nan_reaches_only_its_averages():
    x = make(1, 1, 10, 10)
    x[0, 0, 0, 0] = torch.nan
    assert check(F.avg_pool2d, x, 3, 2, 1, served="avg_pool2d.default").isnan().sum() == 1


def test_errors():
    check_raises(F.max_pool2d, make(1, 1, 4, 4), 2, padding=2)
    check_raises(F.avg_pool2d, make(1, 1, 4, 4), 5)
    check_raises(F.max_unpool2d, make(1, 1, 2, 2), make.index(4, 1, 1, 2, 2) + 16, 2)
