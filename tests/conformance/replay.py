"""Replay an overload's cases on stock torch and on gems."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import torch

import gems

from .calls import short, tensors
from .compare import difference
from .differences import apply_differences
from .fallbacks import Fallback
from .outcome import TRANSFERS, run
from .semantics import is_random, outside_support, rules_for


@dataclass
class Report:
    failures: list = field(default_factory=list)  # (case, what differed)
    served: Counter = field(default_factory=Counter)  # dtype -> cases with elements that gems computed
    fallbacks: dict = field(default_factory=dict)  # Fallback -> valid cases


def _seed():
    """For each absent kind of device, `torch.manual_seed` would store a stack trace, which is slow."""
    seed = torch.default_generator.manual_seed if gems.device().type == "cpu" else torch.manual_seed
    seed(0)


def _run_stock(call, case):
    _seed()
    return run(call.copy(), gradients=case.kind == "gradient")


def _stock_ignores_strides(case, stock, rules):
    """Some of stock's backward kernels assume the layout that their forward op gives, and read garbage."""
    if case.plain is None or stock.error or not rules.values:
        return False
    plain = _run_stock(case.plain, case)
    if [tensor.shape for tensor in case.plain.tensors] != [tensor.shape for tensor in case.call.tensors]:
        return False
    loose = replace(rules, strides=False, exact=False, zero_signs=False, ulps=16)
    return difference(case.plain, stock, plain, loose) is not None


def _judge(case, ours, served):
    rules = rules_for(case.call, gradients=case.kind == "gradient")
    rules = apply_differences(case, replace(rules, elementwise=case.kind == "special"))
    if rules is None:
        return None
    stock = _run_stock(case.call, case)
    problem = difference(case.call, ours, stock, rules)
    if problem and not ours.error and _stock_ignores_strides(case, stock, rules):
        plain = _run_stock(case.plain, case)
        return difference(case.plain, ours, plain, replace(rules, strides=False)) if served else None
    if not problem and not stock.error and is_random(case.call):
        return outside_support(case.call, ours, stock)
    return problem


def _run_on_gems(cases):
    """The outcome of each case, and gems' record of it."""
    # Copies are made first, so that gems runs nothing but the calls themselves.
    copies, runs = [case.call.copy() for case in cases], []
    _seed()
    with gems.use_gems(force=True):
        for case, copy in zip(cases, copies, strict=True):
            with gems.record() as calls:
                runs.append((run(copy, gradients=case.kind == "gradient"), calls))
    return runs


def _reasons(name, calls):
    """Why the call fell back, or else why those did that gems made for it.

    What stock's own kernel goes on to call is left out: that depends on the CPU and on torch's version.
    """
    own = {reason for fallen, reason in calls.fallbacks if fallen == name}
    return own or {f"{reason} (in {fallen})" for fallen, reason in calls.fallbacks.keys() - TRANSFERS}


def _class_of(case):
    if case.kind in ("mixed", "invalid"):
        return case.kind
    return "some" if all(tensor.numel() for tensor in case.call.tensors) else "empty"


def _which_calls(name, case, reason):
    """The class of calls that a fallback is listed under. A layout counts only if it is the cause."""
    if case.plain is None:
        return _class_of(case)
    plain = replace(case, call=case.plain)
    [(_, calls)] = _run_on_gems([plain])
    return _class_of(plain) if reason in _reasons(name, calls) else case.kind


def _general(reason, dtype):
    """Without the case's own dtype, or the width of a complex one, which varies with torch's samples."""
    return "dtype" if reason == f"dtype {dtype}" else re.sub(r"complex\d+", "complex", reason)


def _fallbacks(name, valid):
    """The cases behind each `Fallback`, from those that did not raise, each with gems' record of it."""
    served_dtypes = {
        case.dtype for case, calls in valid if not _reasons(name, calls) and _class_of(case) == "some"
    }
    found = defaultdict(list)
    for case, calls in valid:
        dtype = short(case.dtype)
        for reason in _reasons(name, calls):
            which = _which_calls(name, case, reason)
            # So that a few odd calls on the list do not excuse giving up their whole dtype.
            which = "all" if which == "some" and case.dtype not in served_dtypes else which
            found[Fallback(name, _general(reason, dtype), which, dtype)].append(case)
    return dict(found)


def replay(name, cases):
    report, valid = Report(), []
    for case, (ours, calls) in zip(cases, _run_on_gems(cases), strict=True):
        if problem := _judge(case, ours, calls.handled[name]):
            report.failures.append((case, problem))
        if ours.error:
            continue
        if calls.handled[name] and any(tensor.numel() for tensor in tensors(ours.result) + ours.call.tensors):
            report.served[short(case.dtype)] += 1
        if case.kind != "gradient":  # The ops of its backward pass have tests of their own.
            valid.append((case, calls))
    report.fallbacks = _fallbacks(name, valid)
    return report
