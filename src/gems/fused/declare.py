"""Turns a planner into a custom op, `torch.ops.gems.<name>`."""

from collections.abc import Callable, Collection
from typing import Any, NoReturn

import torch

from ..backends.backend import Backend
from ..backends.selection import backend_for, present_backends
from ..dispatch.arguments import PLAIN_TENSORS
from ..dispatch.entry import make_entry
from ..dispatch.native.availability import why_not_native
from ..dispatch.planning import Planning
from ..dispatch.registry import Operator, Planner
from ..interop import torch_internals
from ..interop.torch_internals import Overload, arguments_of, type_of
from ..meta.array import Array
from ..meta.declining import require
from ..meta.dtypes import ALL, FLOATS, name_of
from ..runtime.locks import fork_safe_lock
from .derivatives import call_under_transforms

_lock = fork_safe_lock()
_library = torch.library.Library("gems", "FRAGMENT")
_entries: dict[Overload, dict[str, Callable[..., Any]]] = {}  # By device type.
_operators: dict[Overload, Operator] = {}


def custom_op(
    schema: str, *, fake: Callable[..., Any], dynamic: Collection[str] = (), invalid: str = "invalid value",
    dtypes: frozenset[torch.dtype] = ALL,
) -> Callable[[Planner], Overload]:  # fmt: skip
    """`fake` returns empty results, for tracing.

    There is no stock kernel to fall back on, so the reason that the planner gives to `require` becomes a
    ValueError. `invalid` is the reason for a kernel's failed assertion.
    """

    def declare(planner: Planner) -> Overload:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        overload = getattr(torch.ops.gems, name).default
        operator = Operator(f"gems.{name}", overload, planner, planner.__module__, dtypes, frozenset(dynamic))

        def refuse(reason: str, *values: Any) -> NoReturn:
            raise ValueError(f"gems.fused.{name}: {invalid if reason == 'invalid value' else reason}")

        entries = _entries[overload] = {}
        _operators[overload] = operator

        def register(backend: Backend) -> None:
            with _lock:
                if backend.device_type not in entries:
                    entry = make_entry(Planning(operator, backend), refuse)
                    _library.impl(overload, entry, backend.dispatch_key)
                    entries[backend.device_type] = entry

        def first_call_on_a_device(*values: Any, **named: Any) -> Any:
            """Looking for a GPU starts its driver, so with the CPU selected it waits until now."""
            if (device := values[0].device).type in entries:
                refuse("takes only dense tensors on one device")
            register(backend_for(device))
            return entries[device.type](*values, **named)

        for backend in present_backends().values():
            register(backend)
        _library.impl(overload, first_call_on_a_device, "CompositeExplicitAutograd")
        torch.library.register_fake(overload, fake, lib=_library)
        return overload

    return declare


def operator_of(overload: Overload) -> Operator | None:
    """None unless it is one of the custom ops declared here."""
    return _operators.get(overload)


def with_shortcut(overload: Overload) -> Callable[..., Any]:
    """Calls the op, past the dispatcher where that would only cost time. Numbers are not converted."""
    entries = _entries[overload]
    tensors = [k for k, argument in enumerate(arguments_of(overload)) if "Tensor" in type_of(argument)]

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling() or torch_internals.is_watching_ops():
            refuse_tangents(*arguments)
            return call_under_transforms(overload, *arguments)
        has_gradients = torch.is_grad_enabled()
        for position in tensors:
            each = arguments[position]
            if each is not None and (
                type(each) not in PLAIN_TENSORS or each.is_neg() or (has_gradients and each.requires_grad)
            ):
                return overload(*arguments)
        entry = entries.get("cpu" if arguments[0].is_cpu else arguments[0].device.type)
        return entry(*arguments) if entry else overload(*arguments)

    return call


def with_native_entry(overload: Overload) -> Callable[..., Any]:
    """Calls a CPU op of many launches, for which the dispatcher costs less than running its plan in Python.

    The first call puts the native entry in front of the Python one, which still raises the errors.
    """
    is_settled = False

    def call(*arguments: Any) -> Any:
        nonlocal is_settled
        if not is_settled:
            backend = backend_for(torch.device("cpu"))
            can_be_native = "cpu" in _entries[overload] and not why_not_native(backend)
            with _lock:
                if can_be_native and not is_settled:
                    from ..dispatch.native.entry import NativeEntry  # Not before its trial.

                    NativeEntry(overload, "cpu", Planning(_operators[overload], backend)).register()
                is_settled = True
        return overload(*arguments)

    return call


def refuse_tangents(*values: Any) -> None:
    """Torch would drop them without a word."""
    if not torch.compiler.is_compiling() and any(map(torch_internals.has_tangent, values)):
        raise NotImplementedError("gems.fused does not support forward-mode AD")


def autocast(first: torch.Tensor, *others: Any) -> tuple[Any, ...]:
    """The operands of a product, in the dtype that `torch.autocast` would give them."""
    if not torch.is_autocast_enabled(first.device.type) or first.dtype == torch.float64:
        return first, *others
    dtype = torch.get_autocast_dtype(first.device.type)
    return tuple(None if each is None else each.to(dtype) for each in (first, *others))


def require_floats(**arrays: Array | None) -> None:
    for name, array in arrays.items():
        if array:
            require(array.dtype in FLOATS, f"{name} must hold floats, not {name_of(array.dtype)}")


def require_indices(**arrays: Array) -> None:
    for name, array in arrays.items():
        is_index = array.dtype in (torch.int32, torch.int64)
        require(is_index, f"{name} must be int32 or int64, not {name_of(array.dtype)}")


def require_shape(shape: tuple[int, ...], **arrays: Array | None) -> None:
    for name, array in arrays.items():
        if array:
            require(array.shape == shape, "{} must have the shape {}, not {}", name, shape, array.shape)
