import threading

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher

import gems
from gems.interop.torch_internals import forget_dispatch
from tests.support import make

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("either_entry")]


@pytest.fixture(autouse=True)
def stock_afterwards():
    yield
    gems.disable()


def served(function):
    with gems.record() as calls:
        function()
    return dict(calls.handled)


def test_enable_and_disable():
    x = make(4)
    gems.enable(force=True)
    gems.enable(force=True)
    assert served(lambda: x + x) == {"add.Tensor": 1}
    gems.disable()
    assert served(lambda: x + x) == {}
    assert gems.registered_ops() == []


def test_an_op_name_selects_all_its_forms():
    gems.enable(only=["add", "aten::mm.default"], unused="add.out", force=True)
    assert {"add.Tensor", "add_.Tensor", "mm.default"} <= set(gems.registered_ops())
    assert not {"add.out", "mm.out", "addmm.default"} & set(gems.registered_ops())


def test_an_unknown_name_raises_with_near_matches_and_changes_nothing():
    gems.enable(only=["mm"], force=True)
    before = gems.registered_ops()
    with pytest.raises(ValueError, match=r"no op 'adddmm'; did you mean addmm"):
        gems.enable(unused=["adddmm"])
    with pytest.raises(TypeError, match="string"):
        gems.enable(only=[torch.add])
    assert gems.registered_ops() == before


def test_use_gems_nests_and_restores_on_error():
    with gems.use_gems(only=["add.Tensor"], force=True):
        with pytest.raises(KeyError), gems.use_gems(only=["mul.Tensor"], force=True):
            assert gems.registered_ops() == ["mul.Tensor"]
            raise KeyError
        assert gems.registered_ops() == ["add.Tensor"]
    assert gems.registered_ops() == []


def test_records_nest():
    x = make(4)
    with gems.use_gems(force=True), gems.record() as outer:
        x + x
        with gems.record() as inner:
            x * x
    assert (dict(outer.handled), dict(inner.handled)) == (
        {"add.Tensor": 1, "mul.Tensor": 1},
        {"mul.Tensor": 1},
    )


def test_force_from_the_environment(monkeypatch):
    gems.enable(force=True)
    forced = gems.registered_ops()
    monkeypatch.setenv("GEMS_FORCE", "1")
    gems.enable()
    assert gems.registered_ops() == forced
    monkeypatch.setenv("GEMS_FORCE", "maybe")
    with pytest.raises(ValueError, match="GEMS_FORCE"):
        gems.enable()


def test_an_absent_device_is_refused():
    with pytest.raises(ValueError, match="no device 'npu'"):
        gems.enable(devices=["npu"])


def test_tritons_interpreter_is_met_with_one_sentence(monkeypatch):
    gems.enable(only="add", force=True)  # Kernels that are declared from now on would stay interpreted.
    rms_norm = gems.fused.rms_norm
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.warns(gems.KernelWarning, match="every op to torch while TRITON_INTERPRET"):
        gems.enable(force=True)
    assert gems.registered_ops() == []
    with pytest.raises(ValueError, match="rms_norm: TRITON_INTERPRET is set"):
        rms_norm(make(1, 1, 1, 13))


def test_switching_while_other_threads_compute():
    x, done, wrong = make(300), threading.Event(), []
    expected = x + x

    def compute():
        while not done.is_set():
            try:
                assert torch.equal(x + x, expected)
            except Exception as error:
                wrong.append(error)

    threads = [threading.Thread(target=compute) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        with gems.record() as calls:
            for _ in range(150):
                with gems.use_gems(only=["add.Tensor"], force=True):
                    x + x
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not wrong
    assert calls.handled["add.Tensor"] >= 150


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_fallbacks_follow_another_packages_kernel_as_it_comes_and_goes():
    x = make(3).to(torch.complex64)

    def negated():
        with gems.use_gems(only="neg.default", force=True), gems.record() as calls:
            result = -x
        assert calls.fallbacks
        return result

    assert torch.equal(negated(), x * -1)
    with torch.library._scoped_library("aten", "IMPL") as other:
        other.impl("neg", torch.zeros_like, x.device.type.upper())
        assert not negated().any()
    assert torch.equal(negated(), x * -1)


def test_what_was_traced_with_gems_is_traced_again_without():
    """Dynamo runs real tensors through torch's Python dispatcher, which remembers the kernels it found."""
    x = make(4, 8)
    forget_dispatch(torch.ops.aten.clone.default)  # An earlier test may have traced it.
    with gems.use_gems(only="clone.default", force=True), enable_python_dispatcher():
        assert served(x.clone) == {"clone.default": 1}
    with enable_python_dispatcher():  # torch's own clone is not registered for a device, but for all.
        assert torch.equal(x.clone(), x)
