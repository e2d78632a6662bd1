"""Liger-Kernel's kernels, written for GPUs and unchanged, give torch's results and gradients."""

import importlib

import pytest
import torch
import torch.nn.functional as F

import gems  # noqa: F401

pytest.importorskip("liger_kernel")
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def liger(module, name):
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply


def check(function, reference, shapes, dtype):
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]

    def results(function, precision):
        leaves = [x.to(precision, copy=True).requires_grad_() for x in inputs]
        outputs = function(*(leaf.clone() for leaf in leaves))  # Liger overwrites its operands.
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        values = [output.detach().double().clone() for output in outputs]
        torch.manual_seed(1)
        gradients = [torch.randn(output.shape).to(dtype).to(output.dtype) for output in outputs]
        return values + [x.double() for x in torch.autograd.grad(outputs, leaves, gradients)]

    for actual, expected in zip(results(function, dtype), results(reference, torch.float64), strict=True):
        tolerance = 4 * torch.finfo(dtype).eps * expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


@each_dtype
def test_rms_norm(dtype):
    function = liger("rms_norm", "RMSNorm")
    check(
        lambda x, w: function(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, [300], w, 1e-6),
        [(2, 7, 300), (300,)],
        dtype,
    )


@each_dtype
def test_layer_norm(dtype):
    function = liger("layer_norm", "LayerNorm")
    shapes = [(2, 7, 300), (300,), (300,)]
    check(
        lambda x, w, b: function(x, w, b, 1e-5), lambda x, w, b: F.layer_norm(x, [300], w, b), shapes, dtype
    )


@each_dtype
def test_swiglu(dtype):
    check(liger("swiglu", "SiLUMul"), lambda a, b: F.silu(a) * b, [(2, 7, 300)] * 2, dtype)


@each_dtype
def test_rope(dtype):
    angles = torch.outer(torch.arange(7.0), 100 ** -torch.linspace(0, 1, 12)).repeat(1, 1, 2)
    cos, sin, function = angles.cos().to(dtype), angles.sin().to(dtype), liger("rope", "Rope")

    def reference(*tensors):
        return tuple(x * cos + torch.cat([-x[..., 12:], x[..., :12]], -1) * sin for x in tensors)

    check(lambda q, k: function(q, k, cos, sin), reference, [(2, 6, 7, 24), (2, 3, 7, 24)], dtype)


@each_dtype
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy(smoothing, dtype):
    target, function = torch.tensor([3, 999, -100, 0, 512, 77]), liger("cross_entropy", "CrossEntropy")
    check(
        lambda x: function(x, target, None, -100, 0.0, smoothing)[0],
        lambda x: F.cross_entropy(x, target, label_smoothing=smoothing),
        [(6, 1000)],
        dtype,
    )
