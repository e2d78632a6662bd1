"""docs/compiler.md shows what the compiler really makes, and refuses what it says it does."""

import re
from pathlib import Path

import pytest
import torch

from gems.runtime import llvm
from gems.runtime.errors import CompileError

from . import targets
from .sources import assert_equal, check, jit, normal

PAGE = (Path(__file__).parents[2] / "docs" / "compiler.md").read_text()


def listings(language):
    return re.findall(rf"^```{language}\n(.*?)\n```$", PAGE, re.MULTILINE | re.DOTALL)


def assert_is_excerpt(listing, text):
    lines = (" ".join(line.split()) for line in text.splitlines())
    for shown in listing.splitlines():
        pattern = ".*".join(map(re.escape, shown.split("...")))
        assert any(re.fullmatch(pattern, line) for line in lines), shown


def test_stages():
    (source,) = listings("python")
    kernel, x, out = jit(source + "\n"), normal(1000), torch.zeros(1000)
    compiled = kernel[(1,)](x, out, 1000)
    assert_equal(out, x.softmax(0), 1e-6)
    lowering, _ = targets.lower("avx2", kernel, (1,), x, out, 1000)
    assert_is_excerpt(*listings("mlir"), compiled.kernel.decode())
    assert [lowering.describe_ir()] == listings("ir")
    assert [lowering.describe_schedule()] == listings("schedule")
    assert_is_excerpt(*listings("llvm"), lowering.llvm_ir)
    assert_is_excerpt(*listings("asm"), llvm.assembly(lowering.llvm_ir, lowering.target))


def test_dump(monkeypatch, tmp_path):
    source, x = listings("python")[0] + "\n", normal(1000)
    jit(source)[(1,)](x, torch.zeros(1000), 1000)  # It is in the caches from here on.
    monkeypatch.setenv("GEMS_DUMP_IR", str(tmp_path))
    jit(source)[(1,)](x, out := torch.zeros(1000), 1000)
    assert_equal(out, x.softmax(0), 1e-6)
    (folder,) = tmp_path.glob("kernel-*")
    files = sorted(folder.iterdir())
    assert_is_excerpt(*listings("text"), "\n".join(path.name for path in files))
    assert [path.read_text().strip() for path in files[-4:-2]] == listings("ir") + listings("schedule")


def test_a_refused_kernel_leaves_its_ttir(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMS_DUMP_IR", str(tmp_path))
    with pytest.raises(CompileError):
        check({"tl.inline_asm_elementwise('trap;', '=r,r', [x], x.dtype, True, 1)": normal(4)}, x=normal(4))
    assert [path.name for path in tmp_path.glob("*/*")] == ["00-ttir.mlir"]
