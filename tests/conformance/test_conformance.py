"""One test for each registered overload: torch's own samples give the same outcome on gems as on stock."""

import pytest
import torch

from gems.ops.quantized.int4_panels import stock_layout

from . import fallbacks
from .calls import stem
from .cases import cases_for, device_type, rotation
from .registry import families_of, operators
from .replay import replay

QUICK_SHARE = 6
FAILURES_SHOWN = 5


def pytest_generate_tests(metafunc):
    ops, chosen_families = (set(metafunc.config.getoption(option)) for option in ("--ops", "--family"))
    known = {name: families_of(operator) for name, operator in operators().items()}
    unknown = (ops - set(known) - set(map(stem, known))) | (chosen_families - set().union(*known.values()))
    if unknown:
        raise pytest.UsageError(f"not registered: {', '.join(sorted(unknown))}")
    names = [
        name
        for name, families in known.items()
        if (not ops or ops & {name, stem(name)}) and (not chosen_families or families & chosen_families)
    ]
    parameters = [
        pytest.param(name, marks=[pytest.mark.quick] if rotation(name) % QUICK_SHARE == 0 else [])
        for name in sorted(names, key=stem)
    ]
    metafunc.parametrize("name", parameters)


def _command(name, config):
    dtypes = config.getoption("--dtypes")
    options = f"--mode {config.getoption('--mode')}" + (f" --dtypes {','.join(dtypes)}" if dtypes else "")
    return f"pytest tests/conformance {options} --ops {name}"


def _explain(name, failures, total, config):
    lines = [f"{len(failures)} of {total} cases differ from stock"]
    # One failure of each dtype and kind says more than five of the same.
    varied = {(case.dtype, case.kind): (case, problem) for case, problem in reversed(failures)}
    for case, problem in list(varied.values())[::-1][:FAILURES_SHOWN]:
        lines += [f"[{case.id}] {case.call}", f"    {problem}"]
    return "\n".join([*lines, f"{_command(name, config)} --case {failures[0][0].id}"])


def _describe(fallback, cases):
    overload, reason, calls, dtype = fallback
    return f"{overload} | {reason} | {calls} | {dtype}: {len(cases)}, such as [{cases[0].id}] {cases[0].call}"


def check_fallbacks(name, report, listed, config):
    if new := fallbacks.unexpected(report.fallbacks, listed):
        lines = [
            f"valid calls fell back that expected_fallbacks/{device_type()}.txt does not list",
            *(_describe(each, report.fallbacks[each]) for each in sorted(new)),
            "If gems is not meant to serve them, add them to the list:",
            f"    {_command(name, config)} --record-fallbacks=fallbacks.log",
            "    python -m tests.conformance.fallbacks fallbacks.log",
        ]
        pytest.fail("\n".join(lines), pytrace=False)


def test_overload(name, mode, pytestconfig, record_property):
    if name == "_weight_int4pack_mm_for_cpu.default" and not stock_layout():
        pytest.skip("gems declines this CPU's layout; tests/ops/test_quantized.py runs the narrower ones")
    if name == "_dyn_quant_matmul_4bit.default" and torch.backends.kleidiai.is_available():
        pytest.skip("gems declines KleidiAI's layout, in which this build of torch packs")
    dtypes = [getattr(torch, dtype) for dtype in pytestconfig.getoption("--dtypes")]
    only_case, log = pytestconfig.getoption("--case"), pytestconfig.getoption("--record-fallbacks")
    cases = [case for case in cases_for(name, mode, dtypes) if only_case in (None, case.id)]
    report = replay(name, cases)

    for fallback, examples in report.fallbacks.items():
        record_property("fallback", _describe(fallback, examples))
    # One case alone cannot tell whether some calls fall back or all.
    if log and not only_case:
        fallbacks.log(log, device_type(), report.fallbacks)
    if report.failures:
        pytest.fail(_explain(name, report.failures, len(cases), pytestconfig), pytrace=False)
    if not log and not only_case:
        check_fallbacks(name, report, fallbacks.expected(device_type()), pytestconfig)
    if not report.served:
        reasons = sorted({fallback.reason for fallback in report.fallbacks})
        message = f"none of {len(cases)} cases reached a gems kernel (fallbacks: {reasons or 'none'})"
        if dtypes or only_case:
            pytest.skip(message)
        pytest.fail(f"{message}; add samples to tests/conformance/samples/", pytrace=False)
