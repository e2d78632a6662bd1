"""Running a call, and keeping all that it did."""

import re
import warnings
from dataclasses import dataclass

import torch

import gems

from .calls import Call, tensors

BAD_DATA = re.compile(
    r"index.* out of (bounds|range)|out of range: tried|out of DATA bounds|target.* out of (bounds|range)"
    r"|invalid (max )?index|probability tensor|multinomial distribution|p_in >= 0|between 0 and 1"
    r"|class values must|repeats can not be negative|Expected idx|elements of source < number"
    r"|Poisson rate",
    re.IGNORECASE,
)

# The fallbacks of copies to and from the host, such as a planner's table. They are no kernel's work.
TRANSFERS = {(name, "tensors on several devices") for name in ("_to_copy.default", "copy_.default")}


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


def asserts_on_device(call):
    """Whether the call has bad data. A CPU raises for that, but a GPU asserts and is of no use afterwards."""
    if all(tensor.is_cpu for tensor in call.tensors):
        return False
    error = run(call.copy().map_tensors(torch.Tensor.cpu)).error
    return bool(error and BAD_DATA.search(str(error)))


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
