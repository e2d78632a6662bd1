"""Garbled TTIR is either still readable or refused with a CompileError."""

import random
import re

import pytest
import torch
import triton
import triton.language as tl

from gems.compiler.passes.structure import structure
from gems.compiler.reader import read
from gems.runtime.errors import CompileError

JUNK = [
    '"',
    "(",
    ")",
    "({",
    "})",
    "<",
    ">",
    ",",
    "%",
    "^bb1",
    "\\",
    "\n",
    "\0",
    "é",
    "-",
    "0x",
    "9" * 30,
    "#loc",
]


@triton.jit
def sample(x, n):
    if n == 2:
        return
    lanes = tl.arange(0, 16)
    total = tl.full((16,), float("-inf"), tl.float32)
    for row in range(n):
        total = tl.maximum(total, tl.load(x + row * 16 + lanes, lanes < n, 0.5))
    tl.device_print("total", total)
    tl.store(x, tl.sum(total))


@pytest.fixture(scope="module")
def ttir():
    return sample.warmup(torch.zeros(1), 3, grid=(1,)).kernel.decode()


def garbled(text, seed):
    generator = random.Random(seed)
    pieces = re.findall(generator.choice([r"\w+|\W", r".*\n"]), text)
    for _ in range(generator.randint(1, 3)):
        at, other = generator.randrange(len(pieces)), generator.choice(pieces)
        pieces[at : at + 1] = generator.choice([[""], [other], [generator.choice(JUNK)], [pieces[at]] * 2])
    return "".join(pieces[: generator.randrange(len(pieces))] if generator.random() < 0.05 else pieces)


def test_garbled_text(ttir, mode):
    assert structure(read(ttir)).name == "sample"
    refused, seeds = 0, range(20_000 if mode == "full" else 1500)
    for seed in seeds:
        try:
            structure(read(garbled(ttir, seed)))
        except CompileError:
            refused += 1
    assert refused > len(seeds) / 3


@pytest.mark.parametrize("text", ["", "\n\n", "module {}", '"builtin.module"() ({\n' * 5000], ids=len)
def test_text_that_is_no_module(text):
    with pytest.raises(CompileError, match="cannot read line"):
        read(text)


def test_branch_back_to_an_earlier_block(ttir):
    looping = re.sub(r'"tt.return"\(\)', '"cf.br"()[^bb1]', ttir)
    assert looping != ttir
    with pytest.raises(CompileError, match="malformed"):
        structure(read(looping))
