"""The check against the list of expected fallbacks can fail, and the list survives being added to."""

from dataclasses import replace

import pytest
import torch

from gems.dispatch.entry import forget_plans
from gems.meta.declining import require
from tests.support import make

from . import fallbacks
from .calls import Call, overload
from .cases import Case
from .fallbacks import Fallback
from .registry import operators
from .replay import replay
from .test_conformance import check_fallbacks
from .variants import LAYOUTS

NAME, REASON = "neg.default", "invalid argument"

pytestmark = pytest.mark.quick


def _cases(dtype):
    for shape in ((3, 4), (5,), (0, 2)):
        plain = Call(overload(NAME), (), {"self": make(*shape, dtype=dtype)})
        case = Case("plain", plain, dtype, "written")
        yield case
        if shape == (3, 4):
            yield replace(case, id="stepped", call=LAYOUTS["stepped"](plain), kind="stepped", plain=plain)


@pytest.fixture
def replay_declining(monkeypatch):
    """Replays a few cases with a planner that declines the tensors for which a function is true."""
    operator = operators()[NAME]
    plan = type(operator).plan

    def replay_with(is_declined):
        def declining(self, arguments):
            require(self.name != NAME or not is_declined(arguments[0]), REASON)
            return plan(self, arguments)

        monkeypatch.setattr(type(operator), "plan", declining)
        forget_plans()
        return replay(NAME, [*_cases(torch.float32), *_cases(torch.bfloat16)])

    yield replay_with
    forget_plans()


def _is_vector(x):
    return x.ndim == 1


LISTED = fallbacks.parse(f"{NAME} | {REASON} | some | floats")


def test_what_is_listed_passes(replay_declining, pytestconfig):
    report = replay_declining(_is_vector)
    assert set(report.fallbacks) == fallbacks.parse(f"{NAME} | {REASON} | some | float32 bfloat16")
    check_fallbacks(NAME, report, LISTED, pytestconfig)
    with pytest.raises(pytest.fail.Exception, match="--record-fallbacks"):
        check_fallbacks(NAME, report, set(), pytestconfig)


@pytest.mark.parametrize(
    ("is_declined", "new"),
    [
        (lambda x: x.dtype == torch.bfloat16, "all empty | bfloat16"),
        (lambda x: x.numel and not x.is_contiguous, "stepped | float32 bfloat16"),
        (lambda x: not x.numel, "empty | float32 bfloat16"),
    ],
    ids=["dtype", "layout", "empty"],
)
def test_declining_more_fails_though_its_reason_is_listed(is_declined, new, replay_declining, pytestconfig):
    report = replay_declining(lambda x: _is_vector(x) or is_declined(x))
    assert report.served and not report.failures
    assert fallbacks.unexpected(report.fallbacks, LISTED) == fallbacks.parse(f"{NAME} | {REASON} | {new}")
    with pytest.raises(pytest.fail.Exception, match=new.split()[0]):
        check_fallbacks(NAME, report, LISTED, pytestconfig)


def test_logs_add_to_each_devices_list(tmp_path):
    old = fallbacks.parse("add.Tensor add.out | too large | some stepped | floats bool")
    (tmp_path / "cpu.txt").write_text(fallbacks.render(old))
    on_cpu, on_gpu = (
        Fallback("add.out", "too large", "some", "int32"),
        Fallback("mm.out", "dtype", "all", "bool"),
    )
    fallbacks.log(tmp_path / "log", "cpu", [on_cpu, on_cpu._replace(reason=fallbacks.NEVER_EXPECTED)])
    fallbacks.log(tmp_path / "log", "cuda", [on_gpu])
    fallbacks.merge([tmp_path / "log"], tmp_path)
    assert fallbacks.parse((tmp_path / "cpu.txt").read_text()) == old | {on_cpu}
    assert fallbacks.parse((tmp_path / "cuda.txt").read_text()) == {on_gpu}
