"""What the suite needs to know of gems' registry."""

from gems.backends.selection import selected_backend
from gems.dispatch.catalogue import operators_of
from gems.interop.torch_internals import runs_on


def operators():
    """By overload, those of the vendor under test that stock has a kernel for too."""
    backend = selected_backend()
    declared = operators_of(backend).items()
    return {name: each for name, each in declared if runs_on(each.overload, backend.dispatch_key)}


def families_of(operator):
    """The names that select it: `pointwise`, `arithmetic` and `pointwise.arithmetic`."""
    path = operator.module.removeprefix("gems.ops.")
    return {path, *path.split(".")}
