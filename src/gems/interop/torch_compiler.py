"""The private interfaces of Dynamo and AOTAutograd. Importing them takes a second, so only `graph` does."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.utils._sympy import functions

# It takes the graph's inputs in one list, which it may empty.
Boxed = Callable[[list[Any]], Sequence[Any]]
GraphCompiler = Callable[[GraphModule], Boxed]

FloorDiv, Modulos = functions.FloorDiv, (functions.Mod, functions.PythonMod)
Max, Min = functions.Max, functions.Min


def capture(
    module: GraphModule, inputs: Sequence[Any], *, inference: GraphCompiler, forward: GraphCompiler,
    backward: GraphCompiler,
) -> Callable[..., Any]:  # fmt: skip
    """Has AOTAutograd turn Dynamo's graph into graphs of aten ops, and the compilers compile those.

    They are functional, except that they end in a `copy_` to each input that the program changes.
    """
    compile_graphs = aot_autograd(
        inference_compiler=_boxing(inference),
        fw_compiler=_boxing(forward),
        bw_compiler=_boxing(backward),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    # Otherwise a GPU's random ops in a checkpoint draw from generators of their own, and not as eager does.
    with config.patch(graphsafe_rng_functionalization=False):
        return compile_graphs(module, inputs)


def _boxing(compiler: GraphCompiler) -> Callable[[GraphModule, Sequence[Any]], Boxed]:
    def compile_graph(module: GraphModule, example_inputs: Sequence[Any]) -> Boxed:
        compiled = compiler(module)

        def call(arguments: list[Any]) -> Sequence[Any]:
            return compiled(arguments)

        call._boxed_call = True  # type: ignore[attr-defined]
        return call

    return compile_graph


def static_inputs() -> frozenset[int]:
    """The positions of parameters and buffers, in the inference or forward graph that is being compiled."""
    context = TracingContext.try_get()
    return frozenset(context.fw_metadata.static_input_indices if context and context.fw_metadata else ())


def expression_of(size: torch.SymInt | torch.SymFloat | torch.SymBool) -> Any:
    """In sympy."""
    return size.node.expr


def current_cuda_stream(device: int) -> int:
    """The driver's handle. `torch.cuda.current_stream` takes ten times as long."""
    return torch._C._cuda_getCurrentRawStream(device)
