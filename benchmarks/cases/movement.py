import torch
import torch.nn.functional as F

from ..case import FLOAT32, ROWS, Case, Shapes, at_least, one, two

BIAS = Shapes("2048x2048 | 128x128 4096x4096 1001x3001", "4096x4096 | 128x128 2048x2048 4099x3001")
MASKS = Shapes("1500000 1000x1500", "15000000 3000x5000")
IMAGES = Shapes("4x64x56x56 | 1x256x64x64 3x17x101x67", "32x64x112x112 | 8x256x128x128 31x17x101x67")


def broadcast(bias, rows):
    return bias.expand(rows, -1).contiguous()


def select_rows(x, index):
    return x.index_select(0, index)


def images(make, n, c, h, w):
    return [make(n, c, h, w)]


def upsample(mode):
    return lambda x: F.interpolate(x, scale_factor=2, mode=mode)


CASES = [
    Case("copy", torch.Tensor.copy_, two, ROWS, at_least(0.95)),
    Case("transposed_copy", lambda x: x.mT.contiguous(), one, ROWS, at_least(1.5)),
    Case("cat", lambda *parts: torch.cat(parts, -1), two, ROWS, at_least(0.95)),
    Case("broadcast", broadcast, lambda make, p, d: [make(d), p], BIAS, at_least(0.95), dtypes=FLOAT32),
    Case("embedding", F.embedding, lambda make, n, d: [make.indices(n, n), make(n, d)], ROWS, at_least(None)),
    Case(
        "index_select",
        select_rows,
        lambda make, n, d: [make(n, d), make.indices(n, n)],
        ROWS,
        at_least(None, 1.0),
        quick=False,
    ),
    Case(
        "nonzero",
        torch.nonzero,
        lambda make, *shape: [make(*shape) > 0],
        MASKS,
        at_least(None, 0.9),
        dtypes=FLOAT32,
        quick=False,
    ),
    Case("upsample_nearest", upsample("nearest"), images, IMAGES, at_least(1.2)),
    Case("upsample_bilinear", upsample("bilinear"), images, IMAGES, at_least(1.2)),
]
