"""Replay an overload's cases on stock torch and on gems."""

from collections import Counter
from dataclasses import dataclass, field, replace

import torch

import gems

from .calls import short, tensors
from .compare import difference
from .differences import apply_differences
from .outcome import run
from .semantics import is_random, outside_support, rules_for


@dataclass
class Report:
    failures: list = field(default_factory=list)  # (case, what differed)
    served: Counter = field(default_factory=Counter)  # dtype -> cases with elements that gems computed
    fallbacks: dict = field(default_factory=dict)  # (overload, reason) -> valid cases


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


def replay(name, cases):
    # Copies are made first, so that gems runs nothing but the calls themselves.
    copies, runs = [case.call.copy() for case in cases], []
    _seed()
    with gems.use_gems(force=True):
        for case, copy in zip(cases, copies, strict=True):
            with gems.record() as calls:
                runs.append((run(copy, gradients=case.kind == "gradient"), calls))

    report = Report()
    for case, (ours, calls) in zip(cases, runs, strict=True):
        if problem := _judge(case, ours, calls.handled[name]):
            report.failures.append((case, problem))
        if ours.error:
            continue
        if calls.handled[name] and any(tensor.numel() for tensor in tensors(ours.result) + ours.call.tensors):
            report.served[short(case.dtype)] += 1
        for fallback in calls.fallbacks:
            if case.kind != "gradient":
                report.fallbacks.setdefault(fallback, []).append(case)
    return report
