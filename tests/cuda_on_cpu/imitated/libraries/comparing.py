"""Compares a library's results and gradients on the imitated GPU with a reference's on the host."""

import pytest
import torch

from gems.interop.triton_backend.launcher import Program


def cases(table, in_default_mode):
    """The other cases run only in full mode."""
    assert {*in_default_mode} <= table.keys()
    marks = {name: [] if name in in_default_mode else [pytest.mark.full] for name in table}
    return [pytest.param(name, marks=marks[name]) for name in table]


def results(function, inputs, device, dtype):
    """Its outputs, and then the gradients of its floating-point inputs."""
    leaves = [x.to(device, dtype if x.is_floating_point() else x.dtype, copy=True) for x in inputs]
    floats = [leaf.requires_grad_() for leaf in leaves if leaf.is_floating_point()]
    outputs = function(*(leaf.clone() for leaf in leaves))  # Some kernels overwrite their operands.
    outputs = [y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if y is not None]
    assert all(y.device.type == device for y in outputs)
    values = [y.detach().to("cpu", torch.float64, copy=True) for y in outputs]
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(y.shape, generator=generator).bfloat16().to(y) for y in outputs]
    return values + [x.cpu().double() for x in torch.autograd.grad(outputs, floats, weights)]


def check(function, reference, inputs, dtype, ulps):
    """The error may be `ulps` of each tensor's largest element. Both sides get inputs rounded to `dtype`."""
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    bound, bind = [], Program.bind
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "bind", lambda self, slots: bound.append(self) or bind(self, slots))
        patch.setattr("gems.interop.triton_backend.shortcut._needs_triton", lambda function: True)
        actual = results(function, inputs, "cuda", dtype)
    assert bound, "the library launched no kernel"
    for ours, theirs in zip(actual, results(reference, inputs, "cpu", torch.float64), strict=True):
        tolerance = ulps * torch.finfo(dtype).eps * theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def layer(make, *names):
    """A function of a module's inputs, and then of the parameters that are named."""

    def call(*tensors):
        inputs, parameters = tensors[: len(tensors) - len(names)], tensors[len(tensors) - len(names) :]
        module = make().to(tensors[0].device, tensors[0].dtype)
        return torch.func.functional_call(module, dict(zip(names, parameters, strict=True)), inputs)

    return call
