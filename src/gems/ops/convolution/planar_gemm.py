"""Implicit GEMM with vectors along the rows of planar images, rather than along channels.

It suits images of a few channels, whose runs would fill no vector, and it needs no transposition where
images and weights are planar already.
"""

from collections.abc import Sequence

from ...dispatch.registry import call
from ...meta.array import Array
from ...plan.builder import empty
from ...templates.copying import contiguous, copy
from .axes import ConvAxis, padding_for, patches
from .implicit_gemm import implicit_gemm
from .matrices import Matrices


def convolve_by_planar_gemm(
    out: Array, x: Array, weight: Array, bias: Array | None, axes: Sequence[ConvAxis], precision: str
) -> None:
    """The arrays are as for `convolve`."""
    implicit_gemm(
        Matrices(out, 1 + len(axes)).transpose(),
        Matrices(contiguous(weight.movedim(-1, 2)), 1),
        _patch_matrices(x, axes),
        precision,
        bias,
        bias_axis=0,
    )


def weight_gradient_by_planar_gemm(
    out: Array, x: Array, grad: Array, axes: Sequence[ConvAxis], precision: str
) -> None:
    """The arrays are as for `weight_gradient`."""
    target, row_dims = out.movedim(-1, 2).movedim(1, -1), 1 + len(axes)
    sums = Matrices(empty(target.shape, out.dtype), row_dims)
    implicit_gemm(sums, _patch_matrices(x, axes), Matrices(grad, row_dims), precision, may_split=True)
    copy(target, sums.array)


def _patch_matrices(x: Array, axes: Sequence[ConvAxis]) -> Matrices:
    """With a row for each input channel and tap, and a column for each output."""
    padding = [padding_for([axis], size) for axis, size in zip(axes, x.shape[2:-1], strict=True)]
    planes = contiguous(x.movedim(-1, 2).transpose(0, 1))
    if any(map(any, padding)):
        planes = call("constant_pad_nd", planes, [width for sides in padding[::-1] for width in sides], 0)
    windows = patches(planes.transpose(0, 1).movedim(2, -1), axes, padding)
    return Matrices(windows.movedim(-1, 2 + len(axes)), 1 + len(axes)).transpose()
