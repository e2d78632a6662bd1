"""aten's products of matrices and vectors."""

import math

import triton

from ...dispatch.facts import Stated, alignment_of, product_facts, states_facts
from ...dispatch.pointwise import Expression, PromotionRule
from ...dispatch.registry import call, op
from ...meta.array import Array
from ...meta.declining import require
from ...meta.dtypes import FLOATS, NUMERIC
from ...meta.symbolic import maximum, minimum
from ...plan.builder import empty, on_cpu
from ...plan.number import Scalar, number
from ...templates.copying import copy, reshape
from .matmul import matmul

_WITH_ADDEND = ("addmm", "baddbmm", "addbmm", "addmv")


def _check_dtypes(first: Array, *others: Array | None) -> None:
    require(all(other.dtype == first.dtype for other in others if other))
    require(first.dtype in (NUMERIC if on_cpu() else FLOATS), "dtype that torch does not multiply")


def _facts(a: Array, b: Array) -> Stated:
    require(a.ndim and b.ndim)
    m, n = a.shape[-2] if a.ndim > 1 else 1, b.shape[-1] if b.ndim > 1 else 1
    is_unlike_a_weight = minimum(b.strides[-1] % 16, 1)
    return product_facts(math.prod(a.shape[:-2]), m, a.shape[-1], n) | {
        "alignment": maximum(alignment_of(n), 16 * is_unlike_a_weight),
        "row_alignment": minimum(alignment_of(n), alignment_of(a.shape[-1])),
        "layout": _blas_letter(a) + _blas_letter(b),
    }


def _blas_letter(matrix: Array) -> str:
    """Whether its rows are contiguous ("n"), or its columns ("t"), or neither ("s")."""
    if matrix.strides[-1] == 1:
        return "n"
    return "t" if matrix.ndim > 1 and matrix.strides[-2] == 1 else "s"


states_facts("mm", "bmm", "mv", "dot", "vdot")(lambda a, b, *_, **__: _facts(a, b))
states_facts(*(f"{name}{form}" for name in _WITH_ADDEND for form in ("", "_")))(
    lambda addend, a, b, *_, **__: _facts(a, b)
)


def _result(a: Array, b: Array, rank: int, addend: Array | None = None) -> Array:
    _check_dtypes(a, b, addend)
    require(a.ndim == b.ndim == rank and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2])
    return empty((*a.shape[:-1], b.shape[-1]), a.dtype)


@op("mm", dtypes=NUMERIC)
def mm(a: Array, b: Array) -> Array:
    return matmul(_result(a, b, 2), a, b)


@op("bmm", dtypes=NUMERIC)
def bmm(a: Array, b: Array) -> Array:
    return matmul(_result(a, b, 3), a, b)


@op("addmm", dtypes=NUMERIC)
def addmm(addend: Array, a: Array, b: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    require(addend.ndim <= 2)
    out = _result(a, b, 2, addend)
    return matmul(out, a, b, addend.expand(out.shape), alpha, beta)


@op("baddbmm", dtypes=NUMERIC)
def baddbmm(addend: Array, a: Array, b: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    out = _result(a, b, 3, addend)
    return matmul(out, a, b, addend.expand(out.shape), alpha, beta)


@op("addbmm", dtypes=NUMERIC)
def addbmm(addend: Array, a: Array, b: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    """The batch joins the inner dimension."""
    require(a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0] and a.shape[2] == b.shape[1])
    (batch, m, k), n = a.shape, b.shape[2]
    return addmm(
        addend, reshape(a.transpose(0, 1), m, batch * k), reshape(b, batch * k, n), beta=beta, alpha=alpha
    )


@op("mv", dtypes=NUMERIC)
def mv(matrix: Array, vector: Array) -> Array:
    require(vector.ndim == 1)
    return mm(matrix, vector.unsqueeze(1)).select(1)


@op("addmv", dtypes=NUMERIC)
def addmv(addend: Array, matrix: Array, vector: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    require(vector.ndim == 1 and addend.ndim <= 1)
    return addmm(addend.unsqueeze(-1), matrix, vector.unsqueeze(1), beta=beta, alpha=alpha).select(1)


@op("dot", "vdot", dtypes=NUMERIC)
def dot(x: Array, y: Array) -> Array:
    require(x.ndim == y.ndim == 1)
    return mm(x.unsqueeze(0), y.unsqueeze(1)).view()


@triton.jit
def _outer_added(addend, x, y, beta, alpha):
    return alpha * x * y if beta is None else beta * addend + alpha * x * y


@op("addr", dtypes=NUMERIC)
def addr(addend: Array, x: Array, y: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    require(x.ndim == y.ndim == 1)
    operands = [addend.expand((*x.shape, *y.shape)), x.unsqueeze(1), y]
    expression = Expression(
        _outer_added, PromotionRule(NUMERIC), operands, [number(beta) if beta else None, number(alpha)]
    )
    require(
        all(
            type(each) is int or (type(each) is float and expression.common in FLOATS)
            for each in (beta, alpha)
        )
    )
    return expression.new()


def _in_place(name: str) -> None:
    def plan(target: Array, *operands: Array, **factors: Scalar) -> Array:
        result = call(name, target, *operands, **factors)
        require(result.shape == target.shape)
        return copy(target, result)

    op(f"{name}_", dtypes=NUMERIC)(plan)


for _name in _WITH_ADDEND:
    _in_place(_name)
