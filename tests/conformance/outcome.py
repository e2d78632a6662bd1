"""Running a call, and keeping all that it did."""

import warnings
from dataclasses import dataclass

import torch

import gems

from .calls import Call, tensors


@dataclass
class Outcome:
    call: Call  # with its tensors as the run left them
    result: object = None
    error: Exception | None = None
    gradients: tuple = ()


def run(call, *, gradients=False):
    """Run `call` on its own tensors: give it a copy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", gems.KernelWarning)
        try:
            result = call.run()
            return Outcome(call, result, gradients=_gradients(call, result) if gradients else ())
        except Exception as error:
            return Outcome(call, error=error)


def _gradients(call, result):
    outputs = [output for output in tensors(result) if output.requires_grad]
    inputs = [tensor for tensor in call.tensors if tensor.requires_grad]
    if not outputs:
        raise RuntimeError("no output has a gradient")
    return torch.autograd.grad(outputs, inputs, [_cotangent(output) for output in outputs], allow_unused=True)


def _cotangent(output):
    """Uneven values that every float type holds exactly, made without running an op that is under test."""
    values = [(index * 37 % 61 - 28) / 16 for index in range(61)] * (output.numel() // 61 + 1)
    flat = torch.tensor(values[: output.numel()], dtype=output.dtype, device=output.device)
    return flat.view(output.shape)
