"""Each op's conformance samples, between pointwise ops that may fuse with it, give what they do eagerly."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import gems
from gems.dispatch.policy import is_seeded
from gems.graph.compiled import CompiledGraph
from gems.graph.options import Options
from tests.conformance.calls import map_tensors, tensors
from tests.conformance.cases import cases_for, rotation
from tests.conformance.registry import operators

DEFAULT_SHARE, SAMPLES = 30, 2


def unchanged(x):
    return torch.maximum(x, x)


def is_functional(overload):
    return not (overload._schema.is_mutable or is_seeded(overload))


def traced_samples(name):
    """The largest that stock runs and that can be traced, in fp32 if there are such."""
    cases = sorted(
        cases_for(name, "quick"),
        key=lambda case: (case.dtype != torch.float32, -sum(each.numel() for each in case.call.tensors)),
    )
    for call in (case.call for case in cases):

        def sandwich(*inputs, call=call):
            remaining = iter(inputs)
            results = call.map_tensors(lambda _: unchanged(next(remaining))).run()
            return tensors(map_tensors(unchanged, results))

        inputs = [each.detach().clone() for each in call.tensors]
        try:
            sandwich(*inputs)
            graph = make_fx(sandwich, tracing_mode="fake")(*inputs)
        except Exception:
            continue
        yield sandwich, graph, inputs


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.full] if rotation(name) % DEFAULT_SHARE else [])
        for name, operator in operators().items()
        if is_functional(operator.overload)
    ],
)
def test_fused_with_its_neighbours(name):
    compared = 0
    for sandwich, graph, inputs in traced_samples(name):
        with gems.use_gems(force=True):
            expected = sandwich(*inputs)
        with gems.record() as calls:
            actual = CompiledGraph(graph, "inference", Options.of({}), frozenset())(list(inputs))
        torch.testing.assert_close(list(actual), list(expected), equal_nan=True)
        compared += name in calls.handled
        if compared == SAMPLES:
            break
    if not compared:
        pytest.skip("no sample can be traced with fixed sizes and served")
