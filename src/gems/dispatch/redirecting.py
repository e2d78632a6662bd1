"""Puts redirects in force, in the place of torch's composite kernel, and decides which calls they get.

A kernel at a device's key, or at its autograd key, would change how torch traces the op: `torch.export` and
the Python dispatcher decompose an op only if it has no such kernel. So one kernel serves all devices.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from ..interop import torch_internals
from ..interop.torch_internals import Overload
from .arguments import PLAIN_TENSORS
from .policy import Policy, dropout_position, is_seeded
from .redirects import Redirect, redirects


class Route(NamedTuple):
    """A redirect that is in force on one type of device."""

    redirect: Redirect
    device_type: str
    policy: Policy


def routes_to(target: str, device_type: str, policy: Policy) -> list[Route]:
    """Those that come with the overload `target`, less any that would take no call."""
    return [
        Route(each, device_type, policy)
        for each in redirects.get(target, ())
        if each.device_types is None or device_type in each.device_types
        if policy.is_forced or each.by_default or (policy.may_draw and is_seeded(each.overload))
    ]


def register_routes(library: torch.library.Library, overload: Overload, routes: Iterable[Route]) -> None:
    library.impl(overload, _kernel(overload, routes), "CompositeImplicitAutograd", allow_override=True)


def _kernel(overload: Overload, routes: Iterable[Route]) -> Callable[..., Any]:
    stock, keyset = torch_internals.composite_kernel_of(overload), torch_internals.key_set("Undefined")
    by_device_type = {route.device_type: route for route in routes}
    seeded, dropout = is_seeded(overload), dropout_position(overload)

    def takes(route: Route, args: tuple[Any, ...]) -> bool:
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        # Tracers and transforms must see what stock torch does.
        if torch_internals.is_transforming() or any(type(each) not in PLAIN_TENSORS for each in tensors):
            return False
        # torch leaves out the trailing arguments that have their default values.
        if seeded and (dropout is None or (dropout < len(args) and args[dropout] != 0)):
            return route.policy.may_draw
        if route.policy.is_forced:
            return True
        # A redirect saves other tensors than torch does, so a checkpointed block could not be recomputed
        # after a switch.
        records_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
        return route.redirect.by_default and not records_gradient

    def kernel(*args: Any, **kwargs: Any) -> Any:
        route = by_device_type.get(args[0].device.type) if type(args[0]) in PLAIN_TENSORS else None
        result = route.redirect.function(*args, **kwargs) if route and takes(route, args) else None
        return stock.call_boxed(keyset, *args, **kwargs) if result is None else result

    torch_internals.hide_from_dynamo(kernel.__code__)
    return kernel
