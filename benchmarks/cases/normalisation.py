import torch
import torch.nn.functional as F

from ..case import ROWS, Case, Shapes, at_least, one

aten = torch.ops.aten

LOGITS = Shapes("128x32000 | 512x50257 1001x3001", "4096x32000 | 4096x50257 2048x128256")
IMAGES = Shapes("16x64x56x56 | 32x512x14x14 3x96x101x67", "32x256x56x56 | 32x1024x14x14 31x96x101x67")
FASTER = at_least(1.5)


def affine(make, *shape):
    return [make(*shape), shape[-1:], make(shape[-1]), make(shape[-1])]


def scaled(make, *shape):
    return affine(make, *shape)[:3]


def channels(make, n, c, h, w):
    return [make(n, c, h, w), make(c), make(c)]


def labelled(make, rows, classes):
    return [make(rows, classes), make.indices(classes, rows)]


def after(forward):
    return lambda make, *shape: [make(*shape), forward(make(*shape), -1)]


def after_layer_norm(make, *shape):
    x, row, weight, bias = affine(make, *shape)
    _, mean, rstd = aten.native_layer_norm(x, row, weight, bias, 1e-5)
    return [make(*shape), x, row, mean, rstd, weight, bias, [True, True, True]]


def softmax_backward(gradient, y):
    return torch._softmax_backward_data(gradient, y, -1, y.dtype)


def log_softmax_backward(gradient, y):
    return torch._log_softmax_backward_data(gradient, y, -1, y.dtype)


CASES = [
    Case("softmax", lambda x: x.softmax(-1), one, ROWS, FASTER),
    Case("softmax_axis0", lambda x: x.softmax(0), one, ROWS, at_least(None), quick=False),
    Case("softmax_backward", softmax_backward, after(torch.softmax), ROWS, FASTER),
    Case("log_softmax", lambda x: x.log_softmax(-1), one, ROWS, FASTER),
    Case("log_softmax_backward", log_softmax_backward, after(torch.log_softmax), ROWS, FASTER),
    Case("layer_norm", F.layer_norm, affine, ROWS, FASTER),
    Case("layer_norm_backward", aten.native_layer_norm_backward.default, after_layer_norm, ROWS, FASTER),
    Case("rms_norm", lambda x, row, weight: F.rms_norm(x, row, weight, 1e-6), scaled, ROWS, FASTER),
    Case("batch_norm", lambda x, w, b: F.batch_norm(x, None, None, w, b, True), channels, IMAGES, FASTER),
    Case("group_norm", lambda x, w, b: F.group_norm(x, 32, w, b), channels, IMAGES, FASTER),
    Case("cross_entropy", F.cross_entropy, labelled, LOGITS, at_least(None)),
]
