"""Other Triton libraries, as extra columns. Each runs in a process of its own, against stock torch there."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch

from gems.tools.inputs import Maker
from gems.tools.results import snapshot

from . import cases
from .alternate import Side, alternate, on_clock
from .case import Case, Model
from .jobs import Job, Settings
from .measure_model import complaint_about, first_steps, sample_steps
from .results import ratio_and_spread

PACKAGES = {"flaggems": "flag_gems", "liger": "liger_kernel"}

# case -> the same call in Liger's functional API
LIGER: dict[str, Callable[..., Any]] = {
    "softmax": lambda liger, x: liger.liger_softmax(x),
    "layer_norm": lambda liger, x, row, weight, bias: liger.liger_layer_norm(x, weight, bias, 1e-5),
    "rms_norm": lambda liger, x, row, weight: liger.liger_rms_norm(x, weight, 1e-6),
    "cross_entropy": lambda liger, logits, labels: liger.liger_cross_entropy(logits, labels),
    "fused_rms_norm": lambda liger, x, weight: liger.liger_rms_norm(x, weight, 1e-6),
    "fused_silu_and_mul": lambda liger, gate, up: liger.liger_swiglu(gate, up),
    "fused_cross_entropy": lambda liger, logits, labels: liger.liger_cross_entropy(logits, labels).float(),
}


def installed() -> list[str]:
    return [name for name, package in PACKAGES.items() if importlib.util.find_spec(package)]


def has_case(rival: str, job: Job) -> bool:
    is_patched = job.family == "models" and cases.find(job.name)[1].patched
    if rival == "liger":
        return job.name in LIGER or is_patched
    return job.family not in ("fused", "textbook", "startup") and not is_patched


def measure_rival(rival: str, job: Job, settings: Settings) -> float | str:
    """Stock's time over the rival's, or "wrong". FlagGems is timed as enabled, whichever ops it serves."""
    if job.threads:
        torch.set_num_threads(job.threads)
    case = cases.find(job.name)[1]
    if isinstance(case, Model):
        return _model(rival, case, job, settings)
    assert isinstance(case, Case)
    arguments = case.inputs(Maker(job.dtype, settings.device), *job.shape)
    stock = Side(partial(case.call, *arguments))
    if rival == "liger":
        liger = importlib.import_module("liger_kernel.transformers.functional")
        # Liger's cross entropy may write gradients over its input.
        copies = [value.clone() if isinstance(value, torch.Tensor) else value for value in arguments]
        theirs = Side(partial(LIGER[job.name], liger, *copies))
    else:
        theirs = Side(stock.call, importlib.import_module("flag_gems").use_gems)
    with theirs.context():
        output = theirs.call()
    if case.check(snapshot(output), case.call, arguments):
        return "wrong"
    rounds = alternate({"stock": stock, rival: theirs}, settings)
    return ratio_and_spread(on_clock(rounds["stock"], case.clock), on_clock(rounds[rival], case.clock))[0]


def _with_liger(new_step: Callable[..., Any]) -> Side:
    """Liger also assigns to transformers' own module, which stock's side must not see."""
    liger = importlib.import_module("liger_kernel.transformers")
    names = vars(importlib.import_module("transformers.models.llama.modeling_llama"))
    stock = dict(names)
    step = new_step(prepare=lambda model: liger.apply_liger_kernel_to_llama(model=model))
    theirs = dict(names)
    names.update(stock)
    return Side(step, partial(mock.patch.dict, names, theirs))


def _model(rival: str, case: Model, job: Job, settings: Settings) -> float | str:
    torch.manual_seed(0)
    new_step = case.build(settings.device, job.dtype, *job.shape)
    stock = Side(new_step())
    if rival == "liger":
        theirs = _with_liger(new_step)
    else:
        theirs = Side(new_step(), importlib.import_module("flag_gems").use_gems)
    if complaint_about(first_steps(theirs), first_steps(stock), case):
        return "wrong"
    rounds = alternate({"stock": stock, "theirs": theirs}, settings, sample_steps)
    return ratio_and_spread(on_clock(rounds["stock"], "call"), on_clock(rounds["theirs"], "call"))[0]
