"""What the suite needs to know of gems' registry."""

from gems.backends.selection import selected_backend
from gems.dispatch.catalogue import operators_of


def operators():
    """By overload, for the vendor under test."""
    return operators_of(selected_backend())


def families_of(operator):
    """The names that select it: `pointwise`, `arithmetic` and `pointwise.arithmetic`."""
    path = operator.module.removeprefix("gems.ops.")
    return {path, *path.split(".")}
