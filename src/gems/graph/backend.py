"""What Dynamo calls for `backend="gems"`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from ..interop.torch_compiler import capture, static_inputs
from .compiled import CompiledGraph
from .options import Options


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:  # fmt: skip
    if mode is not None:
        raise ValueError(f"mode={mode!r} is Inductor's; the gems back end takes options instead")
    chosen = Options.of(options or {})

    def forward(graph: GraphModule) -> CompiledGraph:
        if chosen.freeze:
            warnings.warn(
                "gems does not freeze a graph that records gradients; call the model under torch.no_grad()",
                stacklevel=1,
            )
        return CompiledGraph(graph, "forward", chosen, static_inputs())

    return capture(
        module,
        inputs,
        inference=lambda graph: CompiledGraph(graph, "inference", chosen, static_inputs()),
        forward=forward,
        backward=lambda graph: CompiledGraph(graph, "backward", chosen, frozenset()),
    )
