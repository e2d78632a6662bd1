"""`gems.verify()`, on the real operators and on ones that are broken for the length of a test."""

import contextlib
import dataclasses
import runpy
import tempfile

import pytest
import torch

import gems
import gems.debug.verify as verify_module
from gems import debug
from gems.backends.selection import backend_for
from gems.debug import VerificationError
from gems.dispatch.catalogue import operators_of
from gems.dispatch.names import meanings_on

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def verify(*names, **settings):
    return gems.verify(*names, devices="cpu", **settings)


@pytest.fixture
def broken_cosine(monkeypatch):
    """A real kernel that computes the wrong thing. Only `verify` sees it: `enable` keeps its entries."""
    operators = operators_of(backend_for("cpu"))
    with gems.use_gems("cos", force=True, devices="cpu"):
        pass
    for name in ("cos.default", "cos_.default"):
        twice = dataclasses.replace(
            operators[name], planner=lambda x, plan=operators[name].planner: plan(plan(x))
        )
        monkeypatch.setitem(operators, name, twice)


@pytest.fixture
def plant(monkeypatch):
    """Makes a Python function stand for gems' kernel of an overload."""

    def planted(overload, function):
        operators = operators_of(backend_for("cpu"))
        monkeypatch.setitem(meanings_on(backend_for("cpu")), overload.__name__, {overload.__name__})
        monkeypatch.setitem(operators, overload.__name__, operators["cos.default"])
        monkeypatch.setattr(verify_module, "_entry", lambda *_: function)
        return verify(overload.__name__)

    return planted


def program():
    x = debug.random(6, 5).requires_grad_()
    (x.T.cos() * 2).sum().backward()
    y = x.detach().clone()
    y[:3].add_(y[3:], alpha=3)
    return x.grad, torch.add(y, y, out=torch.empty(0))


@pytest.mark.quick
def test_right_ops_pass_and_take_effect_once():
    with gems.record() as calls, verify() as verified:
        results = program()
    assert all(map(torch.equal, results, program()))
    assert {"cos.default", "sum.default", "add_.Tensor", "add.out"} <= set(verified.compared)
    assert verified.compared + verified.layout_only == calls.handled


def test_report_and_script(broken_cosine, monkeypatch, tmp_path):
    x = debug.ramp(4, 6).T[1:]
    with pytest.raises(VerificationError) as raised, verify(folder=tmp_path / "kept"):
        torch.cos(x).sum()
    lines = str(raised.value).splitlines()
    assert lines[0] == "gems and torch differ in cos.default" and raised.value.op == "cos.default"
    assert lines[1].startswith(f"at {__file__}:") and lines[1].endswith(": torch.cos(x).sum()")
    assert lines[2] == "  self = <shape (5, 4), stride (1, 6), offset 1, torch.float32, cpu>"
    assert "20 of 20 elements differ" in lines[3] and lines[4].startswith("largest error 1.5")
    assert raised.value.script.is_relative_to(tmp_path / "kept")

    with pytest.raises(VerificationError) as again:
        runpy.run_path(str(raised.value.script))
    assert str(again.value).splitlines()[2:-1] == lines[2:-1]
    monkeypatch.undo()
    runpy.run_path(str(raised.value.script))


def test_a_verified_result_can_still_grow():
    with verify():
        assert (debug.ramp(2) + 1).resize_(100).shape == (100,)


def test_any_choice_among_equal_values_passes():
    x = torch.tensor([[-1e9] * 40, [float("nan"), 1.0] * 20])
    with verify() as verified:
        x.topk(3), x.T.topk(25, 0, largest=False), x.sort(descending=True), x.argsort()
        x.kthvalue(5), x.median(1), x.T.nanmedian(0, keepdim=True)
        debug.random(3, 50).topk(7, sorted=False)
        torch.topk(x, 3, out=(torch.empty(0), torch.empty(0).long()))
    assert verified.compared["topk.default"] == 3


@pytest.mark.parametrize(
    ("values", "indices", "is_right"),
    [
        ([3, 3], [3, 1], True),
        ([3, 3], [2, 2], False),
        ([3, 3], [0, 1], False),
        ([3, 3], [1, 4], False),
        ([3, 3], [1, -1], False),
        ([3, 1], [1, 0], False),
    ],
)
def test_tied_indices_must_lead_to_the_values(plant, values, indices, is_right):
    x, answer = torch.tensor([1, 3, 3, 3]), (torch.tensor(values), torch.tensor(indices))
    outcome = contextlib.nullcontext() if is_right else pytest.raises(VerificationError)
    with outcome, plant(aten.topk.default, lambda *_: answer):
        x.topk(2)


@pytest.mark.parametrize("index", range(4))
def test_a_median_may_be_any_of_its_equals(plant, index):
    x, answer = torch.tensor([[1], [3], [3], [3]]), (torch.tensor([3]), torch.tensor([index]))
    outcome = contextlib.nullcontext() if index else pytest.raises(VerificationError)
    with outcome, plant(aten.median.dim, lambda *_: answer):
        x.median(0)


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [([5, 0, 7], True), ([6, 0, 7], True), ([7, 0, 7], False), ([0, 0, 7], False), ([5, 5, 7], False)],
)
@pytest.mark.parametrize(
    ("overload", "arguments"),
    [
        (aten.index_put.default, lambda index: [[index]]),
        (aten.scatter.src, lambda index: [0, index]),
        (aten.index_copy.default, lambda index: [0, index]),
        (aten.put.default, lambda index: [index]),
    ],
)
def test_any_of_the_writes_to_one_element_may_stay(plant, overload, arguments, answer, is_right):
    x, index, values, answer = map(torch.tensor, ([0, 0, 0], [0, 0, 2], [5, 6, 7], answer))
    outcome = contextlib.nullcontext() if is_right else pytest.raises(VerificationError, match="differ in")
    with outcome, plant(overload, lambda *_: answer):
        overload(x, *arguments(index), values)


def test_accumulated_writes_have_one_answer(plant):
    x, index, values = map(torch.tensor, ([0], [0, 0], [5, 6]))
    with (
        pytest.raises(VerificationError, match="differ in"),
        plant(aten.index_put.default, lambda *_: values[:1]),
    ):
        x.index_put((index,), values, accumulate=True)


def test_repeated_indices_pass():
    index, values = torch.arange(5000) % 3, debug.random(2, 5000)
    with verify() as verified:
        torch.zeros(2, 4)[:, index] = values
    assert verified.compared["index_put_.default"] == 1


def test_a_block_that_compares_nothing_fails():
    x = debug.ramp(8)
    with pytest.raises(VerificationError, match="none of the selected ops") as raised, verify("cos"):
        x.sin()
    assert (raised.value.op, raised.value.script) == ("", None)
    with pytest.raises(VerificationError, match=r"gems left cos\.default to torch: \w"), verify("cos"):
        x.cfloat().cos()
    with pytest.raises(KeyError), verify("cos"):
        raise KeyError


def test_a_stable_sort_has_one_answer(plant):
    x = torch.ones(2)
    with (
        pytest.raises(VerificationError),
        plant(aten.sort.stable, lambda *_, **__: (x, torch.tensor([1, 0]))),
    ):
        x.sort(stable=True)


def test_an_in_place_script_holds_the_input_from_before(broken_cosine):
    with pytest.raises(VerificationError, match=r"cos_\.default") as raised, verify():
        debug.ramp(8).cos_()
    assert torch.load(raised.value.script.with_name("inputs.pt"))[0].equal(debug.ramp(8))


def test_enable_outside_or_inside_chooses_the_ops(broken_cosine):
    x = debug.ramp(8)
    with gems.use_gems("sum", force=True, devices="cpu"):
        enabled = gems.registered_ops()
        with verify() as verified:
            x.cos().sum()
        assert set(verified.compared) == {"sum.default"} and gems.registered_ops() == enabled
    with pytest.raises(VerificationError), verify(), gems.use_gems("cos", force=True, devices="cpu"):
        x.cos()
    assert gems.registered_ops() == []


def test_composite_ops_are_seen_under_inference_mode(plant):
    with (
        pytest.raises(VerificationError),
        torch.inference_mode(),
        plant(aten.mm.default, lambda a, b: a @ b + 1),
    ):
        torch.matmul(debug.ramp(2, 2), debug.ramp(2, 2))


def fail(x):
    raise RuntimeError("no kernel")


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x.cos().double(), "torch.float64"),
        (lambda x: x.cos().T.contiguous().T, r"stride \(1, 2\)"),
        (lambda x: x.cos().log() * 0 + x.cos(), "NaN: 3 actual, 0 expected"),
        (lambda x: x.cos_(), "the memory of `self` differs"),
        (fail, "gems raised RuntimeError.*and torch returned"),
    ],
)
def test_kinds_of_difference(plant, function, message):
    with pytest.raises(VerificationError, match=message), plant(aten.cos.default, function):
        debug.ramp(2, 3).cos()


def test_a_write_beside_the_output(plant):
    def overrun(x):
        x.as_strided([5], [1]).cos_()
        return x

    with pytest.raises(VerificationError, match="first at element 4"), plant(aten.cos_.default, overrun):
        debug.ramp(8)[:4].cos_()


def test_errors_of_torch(plant):
    a, b = torch.ones(2), torch.ones(3)
    with pytest.raises(RuntimeError, match="must match"), verify():
        a + b
    with pytest.raises(VerificationError, match="torch raised"), plant(aten.add.Tensor, lambda a, b: a):
        a + b


@pytest.mark.parametrize("own_generator", [False, True])
def test_random_ops_keep_torchs_stream(plant, own_generator):
    def draw():
        torch.manual_seed(0)
        generator = torch.Generator().manual_seed(1) if own_generator else None
        return [torch.empty(9).uniform_(generator=generator) for _ in range(2)]

    with plant(aten.uniform_.default, lambda x, generator=None: x.normal_(generator=generator)) as verified:
        drawn = draw()
    assert verified.layout_only == {"uniform_.default": 2} and all(map(torch.equal, drawn, draw()))


def test_uninitialised_values_are_not_compared(plant):
    with plant(aten.empty_like.default, lambda x, **_: torch.full_like(x, 7.25)) as verified:
        torch.empty_like(debug.ramp(8))
    assert verified.layout_only == {"empty_like.default": 1}


def test_another_order_of_summation_passes_and_a_lost_term_does_not(plant):
    x = 100 * debug.random(8, 4096)
    x -= x.mean(1, keepdim=True)
    assert not debug.compare(x.flip(1).sum(1), x.sum(1))
    with plant(aten.sum.dim_IntList, lambda x, dim: x.flip(1).sum(dim)) as verified:
        x.sum(1)
    assert verified.compared
    with pytest.raises(VerificationError), plant(aten.sum.dim_IntList, lambda x, dim: x[:, 1:].sum(dim)):
        x.sum(1)
