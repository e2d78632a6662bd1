"""Other libraries and runtimes, as extra columns. Each runs in a process of its own, against stock there."""

import importlib
import importlib.util
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch

from gems.tools.inputs import Maker
from gems.tools.results import snapshot

from . import cases, runtimes
from .alternate import Side, alternate, on_clock
from .case import Case, Model
from .cases import delta_rule
from .jobs import Job, Settings
from .measure_model import Contender, build, complaint_about, start_stock, time_steps, transient_bytes
from .results import ratio_and_spread
from .workloads import Inference, StaticDecoding

PACKAGES = {
    "flaggems": ("flag_gems",),
    "liger": ("liger_kernel",),
    "fla": ("fla",),
    "onnxruntime": ("onnxruntime", "onnxscript"),
    "openvino": ("openvino", "onnxscript"),
    "llama.cpp": ("llama_cpp", "gguf"),
}
RUNTIMES = {
    "onnxruntime": runtimes.onnxruntime_steps,
    "openvino": runtimes.openvino_steps,
    "llama.cpp": runtimes.llama_cpp_steps,
}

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


class Answer(NamedTuple):
    ratio: float | str  # Stock's time over the rival's, or why there is none.
    peak_bytes: int | None = None  # Of a model that Liger has patched.
    note: str = ""


def installed() -> list[str]:
    return [name for name, packages in PACKAGES.items() if all(map(importlib.util.find_spec, packages))]


def has_case(rival: str, job: Job, device: torch.device) -> bool:
    case = cases.find(job.name)[1]
    if rival in RUNTIMES:
        return device.type == "cpu" and isinstance(case, Model) and rival in case.runtimes
    if rival == "compile":  # An op is compiled beside gems, in the same process.
        return isinstance(case, Model) and job.name != "demo" and not case.patched
    if device.type == "cpu":
        return False
    if rival == "fla":
        return job.name in delta_rule.OF_FLA
    is_patched = isinstance(case, Model) and case.patched
    if rival == "liger":
        return job.name in LIGER or is_patched
    return job.family not in ("fused", "textbook", "startup") and not is_patched


def measure_rival(rival: str, job: Job, settings: Settings) -> Answer:
    """FlagGems is timed as enabled, whichever ops it serves."""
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
    elif rival == "fla":
        theirs = Side(partial(delta_rule.OF_FLA[job.name], *arguments))
    else:
        theirs = Side(stock.call, importlib.import_module("flag_gems").use_gems)
    with theirs.context():
        output = theirs.call()
    complaint = case.check(snapshot(output), case.call, arguments)
    rounds = alternate({"stock": stock, rival: theirs}, settings)
    ratio = ratio_and_spread(*(on_clock(rounds[side], case.clock) for side in ("stock", rival)))[0]
    # A library that misses the check narrowly is still what people use, so its speed is worth knowing.
    return Answer("wrong", note=f"{complaint}, at {ratio:.2f}x") if complaint else Answer(ratio)


def _with_liger(workload: Any) -> Contender:
    """Liger also assigns to transformers' own module, which stock's side must not see."""
    liger = importlib.import_module("liger_kernel.transformers")
    names = vars(inspect.getmodule(workload.model))
    apply = getattr(liger, f"apply_liger_kernel_to_{workload.model.config.model_type}")
    stock = dict(names)
    steps = workload.steps(lambda model: apply(model=model))
    theirs = dict(names)
    names.update(stock)
    return Contender(steps, partial(mock.patch.dict, names, theirs))


def _contender(rival: str, case: Model, workload: Any, device: torch.device) -> Contender:
    if rival == "llama.cpp":
        return Contender(runtimes.llama_cpp_steps(workload, case.quantized))
    if rival in RUNTIMES:
        return Contender(RUNTIMES[rival](workload))
    if rival == "compile":
        torch.compiler.reset()
        has_cuda_graphs = device.type == "cuda" and isinstance(workload, Inference | StaticDecoding)
        mode = "reduce-overhead" if has_cuda_graphs else "default"
        return Contender(workload.steps(lambda model: model.compile(mode=mode)))
    if rival == "liger":
        return _with_liger(workload)
    return Contender(workload.steps(), importlib.import_module("flag_gems").use_gems)


def _model(rival: str, case: Model, job: Job, settings: Settings) -> Answer:
    device = settings.device
    workload = build(case, job, device)
    stock, expected, weights = start_stock(workload, device)
    theirs = _contender(rival, case, workload, device)
    if complaint_about(theirs.first_outputs(), expected, case.tolerance.on(device)):
        return Answer("wrong")
    peak = weights + transient_bytes(theirs, device) if rival == "liger" else None
    rounds = time_steps({"stock": stock, rival: theirs}, case, settings)
    return Answer(ratio_and_spread(*(on_clock(rounds[side], "call") for side in ("stock", rival)))[0], peak)
