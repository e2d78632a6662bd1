import os
import subprocess
import sys
from contextvars import copy_context
from dataclasses import replace
from importlib.metadata import EntryPoint
from unittest.mock import Mock

import pytest
import torch
import triton
import triton.language as tl

import gems
from gems.backends import selection
from gems.backends.cpu import CPU
from gems.backends.launching import CompiledLauncher, PythonCall
from gems.meta.declining import Declined
from gems.plan.builder import Builder, active, empty
from gems.plan.launch import launch
from gems.plan.steps import Launch

pytestmark = pytest.mark.quick


@pytest.fixture
def select_variant(monkeypatch):
    """Selects a vendor that is the CPU but for the given facts."""

    def select(**facts):
        monkeypatch.setitem(selection.known_backends(), "variant", replace(CPU, name="variant", **facts))
        monkeypatch.setenv("GEMS_VENDOR", "variant")
        selection._select.cache_clear()

    yield select
    selection._select.cache_clear()


def test_the_enum_is_fixed():
    names = "NVIDIA CAMBRICON METAX ILUVATAR MTHREADS KUNLUNXIN HYGON AMD AIPU ARM ASCEND".split()
    names += "INTEL ENFLAME SUNRISE THEAD TSINGMICRO".split()
    assert [(vendor.value, vendor.name) for vendor in gems.Vendor] == list(enumerate(names))
    assert {name.lower() for name in names} <= set(selection.known_backends())


@pytest.mark.parametrize("name", ["arm", "ARM", " Cpu "])
def test_names_of_the_cpu(monkeypatch, name):
    monkeypatch.setenv("GEMS_VENDOR", name)
    assert (gems.vendor(), gems.device()) == (gems.Vendor.ARM, torch.device("cpu"))
    with gems.get_torch_device_ctx(), gems.get_torch_device_ctx("cpu"):
        assert torch.empty(1).is_cpu


def test_unknown_and_absent_vendors_list_the_choices(monkeypatch):
    monkeypatch.setenv("GEMS_VENDOR", "acme")
    with pytest.raises(ValueError, match=r"'acme', which is no vendor.*cambricon.*present here:.*arm"):
        gems.enable()
    monkeypatch.setenv("GEMS_VENDOR", "ascend")
    with pytest.raises(RuntimeError, match=r"no such device is present.*nvidia"):
        gems.vendor()


def pretend(monkeypatch, device_name, build="cuda", commands=()):
    monkeypatch.setattr("shutil.which", lambda name: name if name in commands else None)
    monkeypatch.setattr(torch.version, "hip", "6.2" if build == "hip" else None)
    monkeypatch.setattr(torch.version, "cuda", "12.8" if build == "cuda" else None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: device_name)


def present_vendors():
    return [name for name, backend in selection.known_backends().items() if backend.is_present()]


EVERY_COMMAND = ("ixsmi", "mx-smi", "xpu-smi", "hy-smi", "ppu-smi")


@pytest.mark.parametrize(
    ("device_name", "build", "commands", "expected"),
    [
        ("NVIDIA H100 80GB HBM3", "cuda", EVERY_COMMAND, "nvidia"),
        ("Tesla T4", "cuda", (), "nvidia"),
        ("Tesla T4", "cuda", EVERY_COMMAND, "nvidia"),
        ("Quadro RTX 6000", "cuda", EVERY_COMMAND, "nvidia"),
        ("Orin", "cuda", EVERY_COMMAND, "nvidia"),
        ("Graphics Device", "cuda", ["hy-smi"], "nvidia"),
        ("AMD Instinct MI300X", "hip", EVERY_COMMAND, "amd"),
        ("", "hip", ["xpu-smi"], "amd"),
        ("K100_AI", "hip", EVERY_COMMAND, "hygon"),
        ("MetaX C500", "cuda", (), "metax"),
        ("C500", "cuda", ["mx-smi", "xpu-smi"], "metax"),
        ("Iluvatar BI-V150", "cuda", ["xpu-smi"], "iluvatar"),
        ("BI-V150", "cuda", ["ixsmi"], "iluvatar"),
        ("GPU", "cuda", ["xpu-smi"], "kunlunxin"),
        ("PPU-ZW810E", "cuda", EVERY_COMMAND, "thead"),
        ("ZW810", "cuda", ["ppu-smi"], "thead"),
    ],
)
def test_vendors_that_call_their_device_cuda_are_told_apart(
    monkeypatch, device_name, build, commands, expected
):
    pretend(monkeypatch, device_name, build, commands)
    assert present_vendors() == [expected, "arm"]


def test_iluvatars_torch_is_known_by_its_module(monkeypatch):
    pretend(monkeypatch, "BI-V150")
    monkeypatch.setattr(torch, "corex", True, raising=False)
    assert present_vendors() == ["iluvatar", "arm"]


def test_an_extension_without_its_driver_is_no_device(monkeypatch, tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    assert not selection.known_backends()["ascend"].is_present()


def test_choosing_the_cpu_does_not_start_cuda():
    program = """
import torch, gems

asked = []
torch.version.cuda = "12.8"
torch.cuda.is_available = lambda: asked.append("is_available") or True
torch.cuda.get_device_name = lambda: asked.append("name") or "Tesla T4"
gems.enable(only="exp", force=True, devices="cpu")
with gems.record() as calls:
    gems.fused.rms_norm(torch.ones(2, 8).exp())
assert set(calls.handled) == {"exp.default", "gems.rms_norm"}
assert not asked and not torch.cuda.is_initialized(), asked

from gems.backends.selection import backend_for
assert backend_for("cuda").name == "nvidia"
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"GEMS_VENDOR": "cpu"}, check=True)


def test_a_dtype_that_the_vendor_lacks_stays_with_torch(select_variant):
    select_variant(missing_dtypes=frozenset({torch.float64}))
    x, y = torch.ones(3), torch.ones(3, dtype=torch.float64)
    with gems.use_gems(only=["add"], force=True), gems.record() as calls:
        results = x + x, y + y
    assert [each.tolist() for each in results] == [[2, 2, 2]] * 2
    assert (calls.handled, calls.fallbacks) == ({"add.Tensor": 1}, {("add.Tensor", "dtype float64"): 1})


@triton.jit
def count_programs(count):
    tl.atomic_add(count, 1)


@pytest.mark.parametrize(
    ("vendor", "largest", "too_large"),
    [
        ("ascend", (65535,), (65536,)),
        ("ascend", (8191, 8), (8192, 8)),
        ("enflame", (65535,), (65536,)),
        ("enflame", (1, 255), (1, 256)),
    ],
)
def test_a_grid_that_the_vendor_cannot_launch_is_declined(vendor, largest, too_large):
    backend = replace(selection.known_backends()[vendor], launcher=CPU.launcher)
    builder = Builder(backend, torch.device("cpu"))

    def plan(grid):
        active.set(builder)
        launch(count_programs, grid, empty((1,), torch.int32))

    copy_context().run(plan, largest)
    with pytest.raises(Declined, match="too large"):
        copy_context().run(plan, too_large)
    assert sum(isinstance(step, Launch) for step in builder.steps) == 1


@pytest.mark.parametrize(("vendor", "warps"), [("metax", 8), ("enflame", 4), ("amd", 16), ("nvidia", 32)])
def test_a_launch_has_no_more_warps_than_the_vendor_allows(vendor, warps):
    launcher = Mock(uses_alignment=True, load=Mock(return_value=PythonCall(print, [])))
    backend = replace(selection.known_backends()[vendor], launcher=lambda: launcher)

    def plan():
        active.set(Builder(backend, torch.device("cpu")))
        launch(count_programs, 1, empty((1,), torch.int32), num_warps=32)

    copy_context().run(plan)
    assert launcher.load.call_args.args[0].options == {"num_warps": warps}


def test_a_graph_stays_with_torch_where_tensors_may_have_private_formats(select_variant, capsys):
    select_variant(has_private_format=lambda tensor: False)
    compiled = torch.compile(lambda x: x * 2 + 1, backend="gems", options={"print_plan": True})
    with gems.record() as calls:
        assert compiled(torch.ones(3)).tolist() == [3, 3, 3]
    assert (
        not calls.handled and "all left to torch: cpu has private memory formats" in capsys.readouterr().err
    )


def test_defaults_leave_ops_and_sizes_to_torch(select_variant, tmp_path):
    rules = '[[rule]]\nops = ["mul.*"]\nserve = false\n[[rule]]\nfewer_than = 10\nserve = false\n'
    rules += "[[rule]]\nserve = true\n"
    (tmp_path / "defaults.toml").write_text(rules)
    select_variant(tables=(tmp_path, *CPU.tables))
    small, large = torch.ones(9), torch.ones(10)
    with gems.use_gems(only=["add.Tensor", "mul.Tensor"]), gems.record() as calls:
        assert gems.registered_ops() == ["add.Tensor"]
        assert [(each + each).tolist()[0] for each in (small, large)] == [2, 2]
    assert (calls.handled, calls.fallbacks) == ({"add.Tensor": 1}, {("add.Tensor", "stock is faster"): 1})


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton's active driver is the GPU's here")
def test_ops_run_through_tritons_own_launcher(select_variant):
    select_variant(launcher=CompiledLauncher)
    x = torch.arange(12.0).view(3, 4)
    with gems.use_gems(force=True), gems.record() as calls:
        result = (x.t() * 2).sum(1)
    assert result.tolist() == [24, 30, 36, 42]
    assert set(calls.handled) == {"mul.Tensor", "sum.dim_IntList"}


def test_a_malformed_table_stops_enable(select_variant, tmp_path):
    (tmp_path / "tiles").mkdir()
    (tmp_path / "tiles" / "mine.toml").write_text("[[elementwise]]\nBLOCK = 1.5")
    select_variant(tables=(tmp_path, *CPU.tables))
    with pytest.raises(ValueError, match=r"mine\.toml:1: elementwise 1: BLOCK"):
        gems.enable(force=True)
    assert not gems.registered_ops()


def test_an_entry_point_that_is_no_backend():
    with pytest.raises(ValueError, match=r"os:sep must be a gems\.plugin\.Backend"):
        selection._load(EntryPoint("acme", "os:sep", "gems.vendors"))
