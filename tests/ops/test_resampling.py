"""Interpolation at sizes that cross tiles and that round badly, and grids that leave the image."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import DEVICE, check, check_raises, make

MODES = {
    "upsample_nearest2d": {"mode": "nearest"},
    "_upsample_nearest_exact2d": {"mode": "nearest-exact"},
    "upsample_bilinear2d": {"mode": "bilinear"},
    "upsample_bicubic2d": {"mode": "bicubic", "align_corners": True},
    "_upsample_bilinear2d_aa": {"mode": "bilinear", "antialias": True},
    "_upsample_bicubic2d_aa": {"mode": "bicubic", "antialias": True},
}


def both_ways(name):
    return [f"{name}.default", f"{name}_backward.default"]


@pytest.mark.parametrize("name", MODES)
@pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=["planar", "channels-last"]
)
def test_one_axis_shrinks_and_one_grows(name, layout):
    x = make(2, 3, 100, 230).to(memory_format=layout)
    check(F.interpolate, x, (23, 530), **MODES[name], served=both_ways(name), grad=True)


@pytest.mark.quick
def test_a_scale_that_is_not_the_ratio_of_sizes():
    x, served = make(2, 3, 9, 11), both_ways("upsample_bilinear2d")
    check(F.interpolate, x, scale_factor=(1.7, 0.6), mode="bilinear", served=served, grad=True)


@pytest.mark.parametrize("name", ["upsample_nearest1d", "_upsample_nearest_exact1d"])
def test_nearest_rounds_as_torch_does(name):
    for inputs in (2, 6, 14, 26, 44, 1000):
        for outputs in (3, 22, 41, 46, 74, 82, 97, 3001):
            check(
                getattr(torch.ops.aten, name),
                make(1, 1, inputs),
                [outputs],
                served=f"{name}.default",
                exact=True,
            )


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_far_outside_the_image(mode, padding):
    # Most points stay inside: errors are measured against the typical gradient, which is 0 outside.
    x, grid = make(2, 3, 9, 14), 4 * make(2, 35, 33, 2, low=-1, high=1) ** 5
    check(F.grid_sample, x, grid, mode, padding, False, served=both_ways("grid_sampler_2d"), grad=True)


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_non_finite_grid(padding):
    grid = make(1, 1, 4, 2, low=-1, high=1)
    grid[0, 0, :, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e20])
    check(F.grid_sample, make(1, 3, 4, 4), grid, "bilinear", padding, False, served="grid_sampler_2d.default")


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only the CPU's kernels lack half types")
def test_antialiasing_refuses_half_types():
    check_raises(F.interpolate, make(1, 1, 4, 4, dtype=torch.bfloat16), 3, mode="bilinear", antialias=True)


def test_errors():
    check_raises(F.interpolate, make(1, 1, 4, 4), (0, 3))
    check_raises(F.grid_sample, make(2, 1, 4, 4), make(1, 3, 3, 2), align_corners=False)
