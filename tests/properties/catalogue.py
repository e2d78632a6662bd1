"""An op or two from each family, by the overload reached, as functions of a 3-D tensor and a dimension."""

import torch
import torch.nn.functional as F

from tests.support import DEVICE


def _positions(x, dim):
    """Indices into `dim`, with repeats, as a tensor of stride 0 in the other dimensions."""
    size = x.shape[dim]
    index = torch.tensor([position * 2 % size for position in range(size)], dtype=torch.int64, device=DEVICE)
    return index.view([size if each == dim else 1 for each in range(3)]).expand(x.shape)


def _line(x, dim):
    return torch.tensor(list(range(x.shape[dim]))[::-2], dtype=torch.int64, device=DEVICE)


def _first(x, dim=0):
    return x.narrow(dim, 0, min(x.shape[dim], 1))


OPS = {
    "add.Tensor": lambda x, dim: x + _first(x, dim),
    "exp.default": lambda x, dim: x.exp(),
    "where.self": lambda x, dim: torch.where(x > 0, x, _first(x, dim)),
    "_to_copy.default": lambda x, dim: x.to(torch.float16),
    "sum.dim_IntList": lambda x, dim: x.sum(dim),
    "mean.dim": lambda x, dim: x.mean([dim, dim - 1], keepdim=True),
    "var.correction": lambda x, dim: x.var(dim, correction=0),
    "amax.default": lambda x, dim: x.amax(dim),
    "argmin.default": lambda x, dim: x.argmin(dim),
    "max.dim": lambda x, dim: x.max(dim),
    "linalg_vector_norm.default": lambda x, dim: torch.linalg.vector_norm(x, dim=dim),
    "cumsum.default": lambda x, dim: x.cumsum(dim),
    "_softmax.default": lambda x, dim: x.softmax(dim),
    "_log_softmax.default": lambda x, dim: x.log_softmax(dim),
    "native_layer_norm.default": lambda x, dim: F.layer_norm(x, x.shape[-1:]),
    "bmm.default": lambda x, dim: torch.bmm(x, x.mT),
    "convolution.default": lambda x, dim: F.conv1d(x, x[:2, :, :3]),
    "max_pool2d_with_indices.default": lambda x, dim: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "avg_pool2d.default": lambda x, dim: F.avg_pool2d(x, 3, 2, 1),
    "upsample_linear1d.default": lambda x, dim: F.interpolate(x, size=7, mode="linear"),
    "constant_pad_nd.default": lambda x, dim: F.pad(x, (1, 2, 0, 1), value=3),
    "cat.default": lambda x, dim: torch.cat([x, _first(x, dim), x], dim),
    "flip.default": lambda x, dim: x.flip(dim),
    "tril.default": lambda x, dim: x.tril(dim - 1),
    "gather.default": lambda x, dim: x.gather(dim, _positions(x, dim)),
    "scatter_add.default": lambda x, dim: x.scatter_add(dim, _positions(x, dim), x),
    "index_select.default": lambda x, dim: x.index_select(dim, _line(x, dim)),
    "index.Tensor": lambda x, dim: x[(slice(None),) * dim + (_line(x, dim),)],
    "masked_select.default": lambda x, dim: x.masked_select(x > 0),
    "nonzero.default": lambda x, dim: (x > 0).nonzero(),
    "sort.stable": lambda x, dim: x.sort(dim=dim, stable=True),
    "topk.default": lambda x, dim: x.topk(min(x.shape[dim], 2), dim).values,
}

# These write their argument.
IN_PLACE = {
    "mul_.Tensor": lambda x, dim: x.mul_(_first(x, dim).clone()),
    "copy_.default": lambda x, dim: x.copy_(_first(x, dim).clone()),
    "fill_.Scalar": lambda x, dim: x.fill_(2),
    "masked_fill_.Scalar": lambda x, dim: x.masked_fill_(x > 0, 1),
    "scatter_add_.default": lambda x, dim: x.scatter_add_(dim, _positions(x, dim), x.clone()),
    "index_add_.default": lambda x, dim: x.index_add_(dim, _line(x, dim), x.index_select(dim, _line(x, dim))),
}
