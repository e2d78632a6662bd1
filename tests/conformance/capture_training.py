"""Run torch's samples of modules and optimisers on stock torch, and note the aten calls that they make.

They give ops the arguments that OpInfos lack: views of packed weights, broadcast gradients, lists of states.
"""

import contextlib
import warnings
from collections import defaultdict

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import Call, map_leaves, map_tensors, tensors
from .capture import Captured, _freeze, _is_ordinary, spread

SAMPLES_PER_MODULE = 24
PARAMETER_SHAPES = ((5, 7), (7,), (2, 3, 2, 2), ())
STEPS = 2  # The first starts from blank states.


def _outline(leaf):
    """An argument without its exact sizes and values. Calls of one outline count as duplicates."""
    if isinstance(leaf, torch.Tensor):
        order = sorted(range(leaf.dim()), key=leaf.stride)
        broadcast = [stride == 0 for stride in leaf.stride()]
        return leaf.dtype, [min(size, 2) for size in leaf.shape], order, broadcast, leaf.is_contiguous()
    if type(leaf) is float and leaf not in (0, 1):
        return "negative" if leaf < 0 else "positive"
    return min(leaf, 3) if type(leaf) is int else leaf


class Recorder(TorchDispatchMode):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.calls, self.seen = dtype, defaultdict(list), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "aten" and not func.is_view and func.overloadpacket is not torch.ops.aten.set_:
            self._note(Call.bind(func, args, kwargs))
        return func(*args, **kwargs)

    def _note(self, call):
        if not all(map(_is_ordinary, call.tensors)):
            return
        outline = call.name, repr(map_leaves(_outline, call.kwargs))
        if outline not in self.seen:
            self.seen.add(outline)
            arguments = map_leaves(_freeze, call.kwargs)
            self.calls[call.name].append(Captured(call.name, arguments, self.dtype, incidental=False))


def _run_module(info, sample, training, device, recorder):
    module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
    module.to(device, recorder.dtype).train(training)
    with recorder:
        result = module(*sample.forward_input.args, **sample.forward_input.kwargs)
    if outputs := [output for output in tensors(result) if output.requires_grad]:
        cotangents = map_tensors(torch.randn_like, outputs)
        with recorder:
            torch.autograd.backward(outputs, cotangents)


def _run_modules(device, recorder):
    from torch.testing._internal.common_modules import module_db

    for info in module_db:
        for training in (True, False) if info.train_and_eval_differ else (True,):
            torch.manual_seed(0)
            samples = info.module_inputs_func(
                info, device=device, dtype=recorder.dtype, requires_grad=True, training=training
            )
            for sample in spread([each for each in samples if each.forward_input], SAMPLES_PER_MODULE):
                # Stock lacks some ops in half types. The call is noted by then, and gems must refuse it too.
                with contextlib.suppress(Exception):
                    _run_module(info, sample, training, device, recorder)


def _run_optimiser(info, options, device, recorder):
    torch.manual_seed(0)
    shapes = (
        PARAMETER_SHAPES[:1] if info.optim_cls is torch.optim.Muon else PARAMETER_SHAPES
    )  # Only matrices.
    parameters = [
        torch.randn(shape, dtype=recorder.dtype, device=device).requires_grad_() for shape in shapes
    ]
    optimiser = info.optim_cls(parameters, **options)

    def closure():
        optimiser.zero_grad(set_to_none=False)
        loss = sum((parameter - 1).square().sum() for parameter in parameters)
        loss.backward()
        return loss

    with recorder:
        for _ in range(STEPS):
            optimiser.step(closure)


def _forms(info, device):
    """The options that choose the for-loop, foreach and fused steps."""
    forms = [{"foreach": False}, {"foreach": True}] if "foreach" in info.supported_impls else [{}]
    return forms + [{"fused": True}] * (device in info.supports_fused_on)


def _run_optimisers(device, recorder):
    from torch.testing._internal.common_optimizers import optim_db

    for info in optim_db:
        if info.only_supports_sparse_grads:
            continue
        for form in _forms(info, device):
            for sample in info.optim_inputs_func(device=device):
                # Some options exclude some forms, such as foreach with a tensor as the learning rate.
                with contextlib.suppress(Exception):
                    _run_optimiser(info, sample.kwargs | form, device, recorder)


KINDS = {"module": _run_modules, "optimiser": _run_optimisers}


def capture(kind, device, dtype):
    """Calls by overload."""
    recorder = Recorder(dtype)
    with warnings.catch_warnings(), torch.autograd.set_multithreading_enabled(False):
        warnings.simplefilter("ignore")
        # oneDNN would take whole recurrent layers, in dtypes that depend on the CPU.
        with torch.backends.mkldnn.flags(enabled=False):
            KINDS[kind](device, recorder)
    return recorder.calls
