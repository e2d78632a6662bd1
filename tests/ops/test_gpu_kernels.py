"""The kernels that only a GPU's tables choose. Here small tiles choose them, so that a CPU runs them too."""

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.backends import tiles
from gems.dispatch.entry import forget_plans
from gems.plan import launch as launching

from ..quant.reference import quantized_with_twin
from ..support import DEVICE, check, make

CONVOLUTIONS = ["convolution.default", "convolution_backward.default"]
LAYOUT = {"channel_multiple": 16, "weights_along": "k", "slides": True, "boxes": True}
TILE = {"BLOCK_M": 64, "BLOCK_N": 128, "BLOCK_K": 64, "GROUP": 2, "num_stages": 2}

has_tma = DEVICE.type == "cpu" or (torch.version.cuda and torch.cuda.get_device_capability() >= (9, 0))
needs_tma = pytest.mark.skipif(not has_tma, reason="needs tensor descriptors")


@pytest.fixture
def with_rows(monkeypatch):
    """Replaces some tables' rows. Returns the names of the kernels that are launched from then on."""
    launched, load = set(), launching._load

    def recording(launcher, call):
        launched.add(call.kernel.__name__)
        return load(launcher, call)

    def use(**rows):
        monkeypatch.setattr(tiles, "tables_of", with_first(rows, tiles.tables_of))
        monkeypatch.setattr(launching, "_load", recording)
        forget_plans()
        return launched

    yield use
    forget_plans()


def with_first(rows, tables_of):
    return lambda backend: tables_of(backend) | {name: [tiles._row(row)] for name, row in rows.items()}


def channels_last(*shape, dtype=torch.float32):
    return make(*shape, dtype=dtype, low=-1, high=1).contiguous(memory_format=torch.channels_last)


@needs_tma
@pytest.mark.parametrize("layout", ["nt", "nn", "tn"])
def test_a_persistent_program_takes_many_ragged_tiles(with_rows, monkeypatch, layout):
    monkeypatch.setattr("gems.ops.blas.persistent.workers", lambda: 4)
    launched = with_rows(
        matmul=TILE | {"programs": 1, "min_depth": 64, "may_persist": True}, persistent_matmul=TILE
    )
    a, b = (
        make(columns, rows, dtype=torch.bfloat16).T
        if letter == "t"
        else make(rows, columns, dtype=torch.bfloat16)
        for letter, rows, columns in zip(layout, (200, 152), (152, 328), strict=True)
    )
    check(torch.addmm, make(328, dtype=torch.bfloat16), a, b, alpha=0.5, served="addmm.default")
    assert launched == {"persistent_product"}
    check(torch.mm, a[:, :151].contiguous(), b[:151], served="mm.default")  # Rows that TMA cannot address.
    assert "tiled_product" in launched


@needs_tma
@pytest.mark.parametrize("use_fast_accum", [False, True])
def test_fp8_on_tensor_cores(with_rows, use_fast_accum):
    launched = with_rows(fp8_matmul=TILE | {"BLOCK_K": 128})
    a, b = (make(rows, 272, dtype=torch.int64, low=-3, high=4).to(torch.float8_e4m3fn) for rows in (100, 144))
    scales = [make(*shape, dtype=torch.int64, low=-2, high=1).exp2() for shape in ((100, 1), (1, 144))]
    bias = make(144, dtype=torch.int64, low=-3, high=4).bfloat16()
    with gems.use_gems(force=True):
        result = torch.ops.aten._scaled_mm(a, b.T, *scales, bias, None, torch.bfloat16, use_fast_accum)
    assert launched == {"persistent_product"}
    assert torch.equal(result, (a.float() @ b.float().T * scales[0] * scales[1] + bias).bfloat16())


@needs_tma
@pytest.mark.parametrize(
    ("image", "window", "options"),
    [
        ((3, 64, 7, 10), (3, 3), {"padding": 1}),
        ((5, 128, 6, 10), (3, 2), {"padding": (2, 1), "stride": 2, "dilation": (1, 3)}),
    ],
    ids=["plain", "strided"],
)
def test_a_convolution_in_boxes(with_rows, monkeypatch, image, window, options):
    monkeypatch.setattr("gems.ops.convolution.passes.prefers_col2im", lambda *_: False)
    row = {"BLOCK_M": 64, "BLOCK_N": 64, "EXTRA_N": 64, "BLOCK_K": 64, "num_stages": 2}
    launched = with_rows(convolution_layout=LAYOUT, convolution_boxes=row)
    x, weight = (channels_last(*shape, dtype=torch.bfloat16) for shape in (image, (192, image[1], *window)))
    check(F.conv2d, x, weight, make(192, dtype=torch.bfloat16), **options, served=CONVOLUTIONS, grad=True)
    assert "_box_gemm" in launched


@pytest.mark.parametrize(
    ("window", "options"),
    [((3, 5), {"padding": (1, 2)}), ((2, 3), {"padding": 2, "stride": 2, "dilation": (1, 2)})],
    ids=["plain", "strided"],
)
def test_a_sliding_depthwise_convolution(with_rows, window, options):
    row = {"ROWS": 8, "CHANNELS": 16, "runs": [3], "programs": 24}
    launched = with_rows(convolution_layout=LAYOUT, sliding=row, sliding_gradient=row)
    x, weight = channels_last(3, 24, 9, 11), make(24, 1, *window)
    check(F.conv2d, x, weight, make(24), groups=24, **options, served=CONVOLUTIONS, grad=True)
    assert launched >= {"_slide", "_slide_gradient"}


@pytest.mark.parametrize("format", ["int4", "int8"])
def test_a_packed_row_product_with_many_groups_at_once(with_rows, format):
    launched = with_rows(quantized_matmul={"GROUPS": 4})
    layer, x = torch.nn.Linear(300, 70, device=DEVICE).requires_grad_(False), make(2, 300, low=-1, high=1)
    _, twin = quantized_with_twin(layer, format)
    torch.testing.assert_close(layer(x), twin(x))
    assert launched == {"packed_group_product"}
