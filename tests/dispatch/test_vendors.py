from dataclasses import replace
from importlib.metadata import EntryPoint

import pytest
import torch

import gems
from gems.backends import selection
from gems.backends.cpu import CPU
from gems.backends.launching import CompiledLauncher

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
    assert [(vendor.name, vendor.value) for vendor in gems.Vendor] == list(zip(names, range(11), strict=True))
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


@pytest.mark.parametrize(
    ("command", "hip", "expected"),
    [("mx-smi", None, "metax"), ("ixsmi", None, "iluvatar"), ("xpu-smi", None, "kunlunxin"),
     ("hy-smi", "6.2", "hygon"), (None, "6.2", "amd"), (None, None, "nvidia")],
)  # fmt: skip
def test_vendors_that_call_their_device_cuda_are_told_apart(monkeypatch, command, hip, expected):
    monkeypatch.setattr("shutil.which", lambda name: name if name == command else None)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.version, "cuda", None if hip else "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "NVIDIA H100")
    assert selection._select.__wrapped__("").name == expected


def test_a_dtype_that_the_vendor_lacks_stays_with_torch(select_variant):
    select_variant(missing_dtypes=frozenset({torch.float64}))
    x, y = torch.ones(3), torch.ones(3, dtype=torch.float64)
    with gems.use_gems(only=["add"], force=True), gems.record() as calls:
        results = x + x, y + y
    assert [each.tolist() for each in results] == [[2, 2, 2]] * 2
    assert (calls.handled, calls.fallbacks) == ({"add.Tensor": 1}, {("add.Tensor", "dtype float64"): 1})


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
