import math

import pytest
import torch
import torch.nn.functional as F

import gems
from tests.support import DEVICE, check, check_raises, make, tensor

aten = torch.ops.aten


def channels_last(*shape):
    return make(*shape).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("value", [True, -3, 2.5, -0.0, math.inf, 2**62 + 1])
def test_full_takes_its_dtype_and_every_bit_from_the_value(value):
    check(torch.full, (3, 9000), value, device=DEVICE, served="full.default", exact=True)


def test_values_that_do_not_fit_raise():
    check_raises(torch.full, (2,), 300, dtype=torch.int8, device=DEVICE)
    check_raises(torch.Tensor.fill_, make(3, dtype=torch.int32), math.nan)
    check_raises(torch.arange, 0, 5, -1, device=DEVICE)


def test_zeros_follows_the_default_dtype():
    check(torch.zeros, 3, device=DEVICE, served="zeros.default")
    torch.set_default_dtype(torch.float64)
    try:
        check(torch.zeros, 3, device=DEVICE, served="zeros.default")
    finally:
        torch.set_default_dtype(torch.float32)


def test_fill_with_one_of_its_own_elements():
    def fill(x):
        x[:10].fill_(x[15])
        return x.fill_(x[5])

    check(fill, make(20000), served="fill_.Tensor", fallbacks="fill_.Tensor", exact=True)


def test_ranges():
    check(torch.arange, 2**60, 2**60 + 30001, 3, device=DEVICE, served="arange.start_step")
    check(torch.arange, 7, -20, -4, dtype=torch.int32, device=DEVICE, served="arange.start_step")
    check(torch.arange, 0.1, 999.7, 0.07, device=DEVICE, served="arange.start_step")
    check(torch.logspace, -3, 5, 99, 2.5, dtype=torch.float64, device=DEVICE, served="logspace.default")
    line = check(torch.linspace, 0.1, -7.3, 20001, device=DEVICE, served="linspace.default")
    assert torch.equal(line[[0, -1]], tensor([0.1, -7.3]))


@pytest.mark.parametrize("diagonal", [0, 3, -17, 2**40, -(2**40)])
def test_triangles_clear_nan_too(diagonal):
    x = make(2, 37, 1100)
    x[:, ::3] = math.nan
    check(torch.tril, x, diagonal, served="tril.default", exact=True)
    check(torch.Tensor.triu_, x, diagonal, served="triu_.default", exact=True)


def test_a_triangle_of_a_huge_matrix_costs_only_its_own_elements():
    check(torch.triu_indices, 2**30, 3, -1, device=DEVICE, served="triu_indices.default")
    check(torch.tril_indices, 3, 2**30, 1, device=DEVICE, served="tril_indices.default")


def test_copy_accepts_its_destination_but_no_part_of_it():
    check(lambda x: x.copy_(x.view_as(x)), make(30, 40), served="copy_.default", exact=True)
    check_raises(lambda x: x[1:].copy_(x[:-1]), make(30))


@pytest.mark.quick
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_cat_of_many_uneven_pieces(dim):
    sizes = [[k % 7 * 9 if axis == dim else 19 + axis for axis in range(3)] for k in range(70)]
    check(torch.cat, [make(*size) for size in sizes], dim, served="cat.default", exact=True)


def test_cat_of_unlike_pieces():
    pieces = [make(40, 1104), make(1104, 40).t(), make(40, 8, dtype=torch.int64), make(1, 32).expand(40, 32)]
    pieces += [make(0, dtype=torch.float64), make(40, 80)[:, 3:67]]
    check(torch.cat, pieces, -1, served="cat.default", exact=True)
    check(torch.cat, [make(40, 64 * k).bfloat16() for k in range(20)], 1, served="cat.default", exact=True)
    check(torch.cat, [channels_last(2, 3, 4, 5), make(0)], 1, served="cat.default", exact=True)
    check(torch.stack, [make() for _ in range(200)], served="stack.default", exact=True)
    check_raises(torch.cat, [make(2, 3), make(2, 4)])
    check_raises(lambda x: torch.cat([x[:2], x[:2]], out=x), make(4, 3))


def test_rearrangements():
    check(torch.flip, make(33, 2100), [0, 1], served="flip.default", exact=True)
    check(torch.roll, make(9, 30, 70), [4, -31, 100, 1], [0, 1, 2, 0], served="roll.default", exact=True)
    check(torch.Tensor.repeat, make(7, 30).t(), 2, 3, 5, served="repeat.default", exact=True)
    for image in make(2, 12, 6, 70), channels_last(2, 12, 6, 70):
        check(F.pixel_shuffle, image, 2, served="pixel_shuffle.default", exact=True)
        check(F.pixel_unshuffle, image, 2, served="pixel_unshuffle.default", exact=True)
        check(F.channel_shuffle, image, 3, served="channel_shuffle.default", exact=True)


@pytest.mark.parametrize("dtype, value", [(torch.float64, 0.1), (torch.int64, 2**53), (torch.bfloat16, 0.1)])
def test_constant_pad_keeps_the_precision_of_value_and_input(dtype, value):
    check(
        F.pad,
        make(5, 7, dtype=dtype),
        [2, -1, 0, 3],
        value=value,
        served="constant_pad_nd.default",
        exact=True,
    )


def test_constant_pad_of_a_large_tensor_fills_each_border():
    check(
        F.pad, make(3, 600, 600), [1, 2, -3, 4, 1, 0], value=7, served="constant_pad_nd.default", exact=True
    )


@pytest.mark.parametrize("pad", [[1, 1, 1, 1], [0, 1, 0, 1], [-1, -2, 0, -1], [19, -3, -1, 2], [0, 0, 2, 0]])
def test_constant_pad_of_short_rows(pad):
    for x in make(70, 9, 7, 7), make(2, 150, 70, dtype=torch.bfloat16), channels_last(2, 3, 100, 37):
        check(F.pad, x, pad, value=-0.0, served="constant_pad_nd.default", exact=True)


@pytest.mark.parametrize("mode, name", [("reflect", "reflection"), ("replicate", "replication")])
def test_mirror_and_edge_pads(mode, name):
    served = [f"{name}_pad2d.default", f"{name}_pad2d_backward.default"]
    check(F.pad, make(2, 3, 9, 300), [5, 40, -2, 8], mode, served=served, grad=True)
    check(F.pad, make(2, 3, 9, 12), [3, -10, 0, 1], mode, served=served, grad=True)
    check(F.pad, channels_last(2, 20, 5, 6).bfloat16(), [2, 1, 1, 4], mode, served=served, grad=True)
    check(F.pad, channels_last(2, 3, 100, 37), [7, 3, 2, 0], mode, served=served, grad=True)


@pytest.mark.parametrize("size, step", [(5, 2), (3, 3), (2, 7)])
def test_unfold_backward(size, step):
    grad = make(3, 100, 20).unfold(1, size, step).contiguous()
    check(aten.unfold_backward, grad, [3, 100, 20], 1, size, step, served="unfold_backward.default")


def test_im2col_and_back():
    served = ["im2col.default", "col2im.default"]
    check(F.unfold, make(2, 3, 17, 40), (3, 2), (1, 3), (2, 1), (2, 2), served=served, grad=True)


def test_slice_scatter_keeps_the_storage_around_a_view():
    base = make(4, 6)
    with gems.use_gems(force=True):
        result = torch.slice_scatter(base[2:], make(1, 6), 0, 1)
    assert result.storage_offset() == 12
    assert torch.equal(result.as_strided((3, 6), (6, 1), 0), base[:3])


@pytest.mark.parametrize("name", ["tril", "triu"])
def test_a_triangle_into_permuted_batches(name):
    x, out = make(3, 4, 5, 6), make(6, 5, 4, 3).permute(3, 2, 1, 0)
    with gems.use_gems(force=True), gems.record() as calls:
        getattr(torch, name)(x, 1, out=out)
    assert calls.handled == {f"{name}.out": 1}
    assert torch.equal(out, getattr(torch, name)(x, 1))
