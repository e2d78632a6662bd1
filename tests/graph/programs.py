"""Seeded random programs with views, mutation and aliasing.

`python -m tests.graph.programs 0 500` runs those seeds.
"""

import random
import re
import sys

import torch
import torch.nn.functional as F

import gems
from tests.support import DEVICE

# `x` and `y` are earlier values, `d` and `e` dimensions of `x`. What torch refuses is drawn again.
VIEWS = """
    x.transpose(d, e); x.unsqueeze(d); x.select(d, -1); x.narrow(d, 1, x.shape[d] - 1); x[..., ::2]; x[1:]
    x.flatten(); x.reshape(-1, x.shape[-1]); x.unflatten(d, (2, -1)); x.chunk(2, d)[1]; x.movedim(d, -1)
    x.unsqueeze(0).expand(2, *x.shape); x.squeeze(d); x.unfold(d, 2, 1); x.diagonal(0, d, e); x.contiguous()
"""
POINTWISE = """
    x + y; x * y; x - y * 0.5; x.sin(); x.tanh() * 3; x.relu(); F.gelu(x); F.silu(x) * y; x.clone(); -x
    torch.where(x > 0.123, x, y); x.float().double(); x * (y > 0.123); x / x.shape[d]; x + torch.ones_like(x)
    x + torch.arange(x.shape[-1], device=x.device); (x * x + 1).rsqrt(); x.flip(d); x + (y * 3.21).long()
"""
OTHERS = """
    x.sum(d); x.mean(d, keepdim=True); x.amax(d, keepdim=True); x.softmax(d); x - x.mean(-1, keepdim=True)
    x * (x.pow(2).mean(-1, keepdim=True) + 1).rsqrt(); F.layer_norm(x, x.shape[-1:], eps=0.1); x.cumsum(d)
    x @ y; x @ x.mT; x.mT @ y; torch.cat([x, y], d); torch.cat([x, x.cos()], d); x.var(d, correction=0)
    F.pad(x, (1, 2)); x.index_select(d, torch.arange(2, device=x.device)); torch.fft.fft(x).real * 1
"""
MUTATIONS = (
    "x.add_(y.clone()); x.mul_(0.5); x.copy_(y.cos()); x.tanh_(); x.select(d, 0).fill_(2); x.sub_(x.mean())"
)


def _choices(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


KINDS = {"view": _choices(VIEWS), "pointwise": _choices(POINTWISE), "other": _choices(OTHERS)}
SIZES = ((6, 10), (14, 22), (18, 38))


def make_inputs(sizes, needs_gradients):
    """The last is a view of a larger tensor, whose other elements must stay as they are."""
    generator, (m, n) = torch.Generator().manual_seed(0), sizes
    shapes = ((4, m, n), (m, n), (n,), (n + 2, m))
    bases = [torch.randn(each, generator=generator, dtype=torch.float64).to(DEVICE) for each in shapes]
    leaves = [each.requires_grad_(needs_gradients) for each in bases]
    owned = [each.clone() for each in leaves]
    return leaves, owned, [*owned[:3], owned[3][1:-1].T]


def _function(lines, results):
    source = "\n    ".join(["def program(v0, v1, v2, v3):", *lines, f"return [{', '.join(results)}]"])
    scope = {"torch": torch, "F": F}
    exec(source, scope)
    return source, scope["program"]


def _loss(results):
    return sum(
        (each * torch.arange(each.numel(), device=DEVICE).cos().view(each.shape)).sum() for each in results
    )


def _is_valid(lines, names, needs_gradients):
    """Returns the values, at the first sizes."""
    try:
        for sizes in SIZES[::-1]:
            leaves, _, inputs = make_inputs(sizes, needs_gradients)
            values = _function(lines, names)[1](*inputs)
            if not all(0 < each.numel() < 50_000 and each.ndim <= 5 for each in values):
                return None
            if needs_gradients:
                torch.autograd.grad(_loss(values), leaves)
    except (RuntimeError, IndexError, ValueError):
        return None
    return values


def generate(seed, needs_gradients):
    draw, lines, names = random.Random(seed), [], ["v0", "v1", "v2", "v3"]
    values, length = make_inputs(SIZES[0], False)[2], draw.randint(6, 16)
    while len(lines) < length:
        # Recent values are likelier, so that there are chains to fuse.
        kind = draw.choices([*KINDS, "mutation"], [3, 5, 3, 1])[0]
        x = max(draw.randrange(len(names)) for _ in range(1 if kind == "mutation" else 4))
        y = draw.randrange(len(names))
        if kind == "mutation" and _overlaps(values[x]):
            continue
        words = {
            "x": names[x],
            "y": names[y],
            **{k: str(draw.randrange(max(values[x].ndim, 1))) for k in "de"},
        }
        text = draw.choice(KINDS.get(kind) or _choices(MUTATIONS))
        line = f"v{len(names)} = " + re.sub(r"\b[xyde]\b", lambda word: words[word[0]], text)  # noqa: B023
        if new := _is_valid([*lines, line], [*names, f"v{len(names)}"], needs_gradients):
            values, lines, names = new, [*lines, line], [*names, f"v{len(names)}"]
    return _function(lines, [names[-1], *draw.sample(names[4:], 2)])


def _overlaps(tensor):
    """Torch leaves the result of writing such a tensor open."""
    offsets = torch.arange(1 << 16).as_strided(tensor.shape, tensor.stride())
    return offsets.unique().numel() < tensor.numel()


def _outcome(function, sizes, needs_gradients):
    leaves, owned, inputs = make_inputs(sizes, needs_gradients)
    results = function(*inputs)
    tensors = [*results, *owned]
    gradients = torch.autograd.grad(_loss(tensors), leaves) if needs_gradients else ()
    storages = [each.untyped_storage().data_ptr() for each in tensors]
    return {"values": tensors, "gradients": gradients, "aliases": list(map(storages.index, storages))}


def check_program(seed):
    """Every third program is differentiated, and every other one has symbolic sizes."""
    needs_gradients, is_dynamic = seed % 3 == 0, seed % 2 == 0
    source, program = generate(seed, needs_gradients)
    torch.compiler.reset()
    compiled = torch.compile(program, backend="gems", fullgraph=True, dynamic=is_dynamic)
    for sizes in SIZES if is_dynamic else SIZES[1:2]:
        with gems.record() as calls:
            actual = _outcome(compiled, sizes, needs_gradients)
        expected = _outcome(program, sizes, needs_gradients)
        torch.testing.assert_close(actual, expected, msg=lambda text: f"{text}\nat {sizes} in\n{source}")  # noqa: B023
        assert calls.handled, source
        assert {reason for _, reason in calls.fallbacks} <= EXPECTED_REASONS, (calls.fallbacks, source)


EXPECTED_REASONS = {"no kernel", "an operand that only torch takes", "a result that only torch makes"}

if __name__ == "__main__":
    failures = 0
    for number in range(*map(int, sys.argv[1:])):
        try:
            check_program(number)
        except Exception as error:
            failures += 1
            print(f"seed {number}: {type(error).__name__}: {error}", flush=True)
    sys.exit(bool(failures))
