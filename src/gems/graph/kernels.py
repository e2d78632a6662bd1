"""Calls of the templates that a graph holds back: pointwise work, alone or after a product or a reduction."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
import triton.language as tl
from triton.runtime.jit import JITFunction

from ..meta.array import Array, Buffer
from ..meta.shapes import Shape
from ..plan.number import Number
from ..plan.values import buffers_in
from ..templates.elementwise import elementwise
from ..templates.epilogue import Epilogue, with_epilogue
from ..templates.normalization import normalize
from ..templates.operands import As, Operands
from ..templates.reduction import Reduction, reduce, reduced_shape, shape_of
from .terms import Call, Given, Operand, Result, Term, arrays_of, as_formula, operands_of

_PLAIN_OPERANDS = (Array, Number, int, float, str, type(None), torch.dtype, tl.constexpr, JITFunction)


class Store(NamedTuple):
    array: Array
    term: Term


class Product(NamedTuple):
    """A product or a convolution. The kernel's terms know its result as `Given(0)`."""

    out: Array
    inputs: Sequence[Array]
    plan: Callable[[Epilogue | None], None]


class Statistic(NamedTuple):
    term: Term  # Of the totals' fields, which it knows as `Given`, and of numbers.
    saved: Array | None  # With ones for the reduced dimensions.


class Reducing(NamedTuple):
    """A reduction. The kernel's terms know its statistics as `Given`."""

    reduction: Reduction
    dims: Sequence[int]
    inputs: Sequence[Term]  # What `reduction.prepare` would return.
    statistics: Sequence[Statistic]


@dataclass(eq=False)
class Kernel:
    shape: Shape
    stores: Sequence[Store]
    product: Product | None = None
    reducing: Reducing | None = None
    # The template's own call, until fusion changes anything. Its compiled code is shared with eager mode.
    unfused: Callable[[], None] | None = None
    ops: list[str] = field(default_factory=list)  # Those of the graph that it works for.

    @property
    def is_pointwise(self) -> bool:
        return not (self.product or self.reducing)

    @property
    def terms(self) -> list[Term]:
        """Those that may read arrays."""
        return [*(each.term for each in self.stores), *(self.reducing.inputs if self.reducing else ())]

    @property
    def outputs(self) -> list[Array]:
        saved = [each.saved for each in self.reducing.statistics if each.saved] if self.reducing else []
        return [*(each.array for each in self.stores), *saved]

    @property
    def reads(self) -> list[Buffer]:
        terms = [*self.terms, *(each.term for each in (self.reducing.statistics if self.reducing else ()))]
        values = [
            each.value.value if isinstance(each.value, Number) else each.value for each in operands_of(terms)
        ]
        return list(buffers_in([values, self.product and self.product.inputs]))

    @property
    def writes(self) -> list[Buffer]:
        return list(buffers_in(self.outputs))

    def with_terms(self, terms: Sequence[Term]) -> Kernel:
        stores = [Store(each.array, term) for each, term in zip(self.stores, terms, strict=False)]
        reducing = self.reducing and self.reducing._replace(inputs=terms[len(stores) :])
        return replace(self, stores=stores, reducing=reducing, unfused=None)

    def launch(self) -> None:
        if self.unfused:
            return self.unfused()
        outputs, terms = [each.array for each in self.stores], [each.term for each in self.stores]
        if self.reducing:
            return _launch_reduction(self.reducing, outputs, terms)
        formula, operands = as_formula(terms, given=1 if self.product else 0)
        if self.product:
            return self.product.plan(Epilogue(formula, outputs, _arguments(operands)))
        return elementwise(formula, outputs, *_arguments(operands))


def _arguments(operands: Sequence[Operand]) -> list[Any]:
    return [each.argument for each in operands]


def _launch_reduction(reducing: Reducing, outputs: list[Array], terms: list[Term]) -> None:
    # The templates take the shape, and the order of the loops, from the first operand.
    leading = min(
        (each for each in operands_of(reducing.inputs) if isinstance(each.value, Array)), key=_repeats
    )
    prepare, operands = as_formula(reducing.inputs, first=[leading])
    statistics = [each for each in reducing.statistics if each.saved or outputs]
    finish, numbers = as_formula([each.term for each in statistics], len(reducing.reduction.dtypes))
    reduction = replace(reducing.reduction, prepare=prepare, finish=finish)
    saved: list[Any] = [each.saved for each in statistics]
    parameters = [each.value for each in numbers]
    if not outputs:
        return reduce(reduction, saved, _arguments(operands), reducing.dims, parameters)
    formula, with_extras = as_formula(terms, len(statistics), first=operands)
    extras = _arguments(with_extras[len(operands) :])
    return normalize(
        reduction, formula, outputs, _arguments(operands), reducing.dims, saved, extras, parameters
    )


def _repeats(operand: Operand) -> tuple[bool, int]:
    """Least for an array in memory that is broadcast along no dimension."""
    array = operand.value
    broadcast = [stride == 0 and size != 1 for size, stride in zip(array.shape, array.strides, strict=True)]
    return not array.buffer, sum(broadcast)


def kernel_for(template: Callable[..., None], *arguments: Any, **named: Any) -> Kernel | None:
    """None for a call that cannot be fused."""
    try:
        return _READERS[template](*arguments, **named)
    except _Unfusible:
        return None


class _Unfusible(Exception):
    pass


class _Reader:
    """Turns the operands of one call into terms."""

    def __init__(self, shape: Shape, *everything: Sequence[Any]) -> None:
        values = [each.operand if isinstance(each, As) else each for group in everything for each in group]
        if 0 in shape or not all(isinstance(each, _PLAIN_OPERANDS) for each in values):
            raise _Unfusible
        # `launch` gives floats this type, which must not change with the kernel that they end up in.
        is_wide = any(isinstance(each, Array) and each.dtype == torch.float64 for each in values)
        self.shape, self.float_type = shape, torch.float64 if is_wide else torch.float32

    def operands(self, given: Sequence[Any]) -> list[Term]:
        operands = Operands([self.parameter(each).value for each in given], self.shape)
        return list(map(Operand, operands.values, operands.types))

    def parameter(self, value: Any) -> Operand:
        return Operand(Number(value, float, self.float_type) if type(value) is float else value)


def _results(formula: JITFunction | None, arguments: Sequence[Term], count: int) -> list[Term]:
    if formula is None:
        return list(arguments)
    if formula.arg_names[-1:] == ["active"]:  # It loads, stores or asserts by itself.
        raise _Unfusible
    call = Call(formula, tuple(arguments))
    return [Result(call, index) for index in range(count)]


def _listed(out: Array | Sequence[Array]) -> list[Array]:
    return [out] if isinstance(out, Array) else list(out)


def _read_elementwise(formula: JITFunction, out: Array | Sequence[Array], *operands: Any) -> Kernel:
    outputs = _listed(out)
    reader = _Reader(outputs[0].shape, outputs, operands)
    return Kernel(
        reader.shape, list(map(Store, outputs, _results(formula, reader.operands(operands), len(outputs))))
    )


def _read_product(
    out: Array, inputs: Sequence[Array | None], plan: Callable[[Epilogue | None], None]
) -> Kernel:
    return Kernel(out.shape, [Store(out, Given(0))], Product(out, list(filter(None, inputs)), plan))


def _reducing(
    reader: _Reader, reduction: Reduction, operands: list[Term], dims: Sequence[int],
    saved: Sequence[Array | None], parameters: Sequence[Any],
) -> Reducing:  # fmt: skip
    if (
        not dims
        or not any(array.buffer for array in arrays_of(operands))
        or any(buffers_in(list(parameters)))
    ):
        raise _Unfusible
    constants = (each.value for each in operands_of(operands) if not isinstance(each.value, Array | Number))
    if not reduction.prepare and any(isinstance(each, bool | str | torch.dtype) for each in constants):
        raise _Unfusible  # They would pass through the fused `prepare`, and Triton 3.6 returns no constant.
    # `fold` takes what `prepare` returns, and then three arguments more.
    count = len(reduction.fold.arg_names) - 3 if reduction.fold else len(reduction.dtypes)
    fields: list[Term] = [Given(k) for k in range(len(reduction.dtypes))]
    numbers = map(reader.parameter, parameters if reduction.finish else ())
    terms = _results(reduction.finish, [*fields, *numbers], len(saved))
    shape = reduced_shape(reader.shape, dims, keepdim=True)
    statistics = [
        Statistic(term, each and each.view(*shape)) for term, each in zip(terms, saved, strict=False)
    ]
    return Reducing(reduction, dims, _results(reduction.prepare, operands, count), statistics)


def _read_reduce(
    reduction: Reduction, out: Array | Sequence[Array], operands: Sequence[Any], dims: Sequence[int],
    parameters: Sequence[Any] = (),
) -> Kernel:  # fmt: skip
    reader = _Reader(shape_of(operands), _listed(out), operands, parameters)
    reducing = _reducing(reader, reduction, reader.operands(operands), dims, _listed(out), parameters)
    return Kernel(reader.shape, [], reducing=reducing)


def _read_normalize(
    reduction: Reduction, formula: JITFunction, out: Array | Sequence[Array], operands: Sequence[Any],
    dims: Sequence[int], saved: Sequence[Array | None], extras: Sequence[Any] = (),
    parameters: Sequence[Any] = (),
) -> Kernel:  # fmt: skip
    outputs = _listed(out)
    reader = _Reader(shape_of(operands), outputs, operands, saved, extras, parameters)
    inputs = reader.operands(operands)
    arguments = [*map(Given, range(len(saved))), *inputs, *reader.operands(extras)]
    stores = list(map(Store, outputs, _results(formula, arguments, len(outputs))))
    return Kernel(
        reader.shape, stores, reducing=_reducing(reader, reduction, inputs, dims, saved, parameters)
    )


_READERS: dict[Callable[..., None], Callable[..., Kernel]] = {
    inspect.unwrap(elementwise): _read_elementwise,
    inspect.unwrap(with_epilogue): _read_product,
    inspect.unwrap(reduce): _read_reduce,
    inspect.unwrap(normalize): _read_normalize,
}
