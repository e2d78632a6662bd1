"""One test for each registered overload: torch's own samples give the same outcome on gems as on stock."""

import pytest
import torch

from .calls import stem
from .cases import cases_for, rotation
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


def _explain(name, failures, total, config):
    lines = [f"{len(failures)} of {total} cases differ from stock"]
    # One failure of each dtype and kind says more than five of the same.
    varied = {(case.dtype, case.kind): (case, problem) for case, problem in reversed(failures)}
    for case, problem in list(varied.values())[::-1][:FAILURES_SHOWN]:
        lines += [f"[{case.id}] {case.call}", f"    {problem}"]
    dtypes = config.getoption("--dtypes")
    options = f"--mode {config.getoption('--mode')}" + (f" --dtypes {','.join(dtypes)}" if dtypes else "")
    return "\n".join([*lines, f"pytest tests/conformance {options} --ops {name} --case {failures[0][0].id}"])


def test_overload(name, mode, pytestconfig, record_property):
    dtypes = [getattr(torch, dtype) for dtype in pytestconfig.getoption("--dtypes")]
    only_case = pytestconfig.getoption("--case")
    cases = [case for case in cases_for(name, mode, dtypes) if only_case in (None, case.id)]
    report = replay(name, cases)

    for (fallen, reason), examples in report.fallbacks.items():
        via = "" if fallen == name else f" (in {fallen})"
        example = f"[{examples[0].id}] {examples[0].call}"
        record_property("fallback", f"{name}: {reason}{via}, {len(examples)} of {len(cases)}, as {example}")
    if report.failures:
        pytest.fail(_explain(name, report.failures, len(cases), pytestconfig), pytrace=False)
    if not report.served:
        reasons = sorted({reason for _, reason in report.fallbacks})
        message = f"none of {len(cases)} cases reached a gems kernel (fallbacks: {reasons or 'none'})"
        if dtypes or only_case:
            pytest.skip(message)
        pytest.fail(f"{message}; add samples to tests/conformance/samples/", pytrace=False)
