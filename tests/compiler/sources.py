"""Makes kernels from text, so that a test case can be one expression."""

import hashlib
import linecache
import math

import torch
import triton
import triton.language as tl

import gems  # noqa: F401  Installs the back end.


def jit(source, **names):
    """The function `kernel` of this source, which may use `triton`, `tl` and `names`."""
    file = f"<kernel {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"triton": triton, "tl": tl, "__name__": __name__, **names}
    exec(compile(source, file, "exec"), scope)
    return scope["kernel"]


def along(axis, rank):
    """The subscript that lays a 1-D block along one axis of many."""
    return f"[{', '.join(':' if k == axis else 'None' for k in range(rank))}]" if rank > 1 else ""


def offsets(tensor):
    terms = [
        f"tl.arange(0, {size}){along(axis, tensor.dim())} * {stride}"
        for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True))
    ]
    return " + ".join(terms) or "0"


def launch(kernel, grid, *arguments):
    kernel[grid](*arguments)


def check(cases, *, launch=launch, tolerance=0.0, **names):
    """Asserts that each expression gives its tensor. Tensors among `names` are loaded whole, as blocks."""
    inputs = {name: value for name, value in names.items() if isinstance(value, torch.Tensor)}
    outputs = [torch.zeros(expected.shape, dtype=expected.dtype) for expected in cases.values()]
    parameters = [f"{name}_ptr" for name in inputs] + [f"out{k}" for k in range(len(outputs))]
    lines = [f"{name} = tl.load({name}_ptr + ({offsets(tensor)}))" for name, tensor in inputs.items()]
    for k, (expression, output) in enumerate(zip(cases, outputs, strict=True)):
        lines.append(f"tl.store(out{k} + ({offsets(output)}), {expression})")
    source = f"@triton.jit\ndef kernel({', '.join(parameters)}):\n    " + "\n    ".join(lines) + "\n"
    helpers = {name: value for name, value in names.items() if name not in inputs}
    launch(jit(source, **helpers), (1,), *inputs.values(), *outputs)
    for (expression, expected), actual in zip(cases.items(), outputs, strict=True):
        assert_equal(actual, expected, tolerance, expression)


def assert_equal(actual, expected, tolerance=0.0, what=""):
    if expected.is_floating_point() and expected.element_size() == 1:
        actual, expected = actual.float(), expected.float()
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, msg=lambda text: f"{what}: {text}"
    )


def small_integers(*shape, dtype=torch.float32, seed=0):
    """Sums of these are exact in any order."""
    generator = torch.Generator().manual_seed(seed + math.prod(shape))
    return torch.randint(-4, 5, shape, generator=generator).to(dtype)


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(dtype)
