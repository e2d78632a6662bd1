"""Run torch's OpInfo samples on stock torch, and note the aten calls that they make."""

import contextlib
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import Call, map_leaves, map_tensors, overload, stem, tensors

SAMPLES_PER_OPINFO = 40
INCIDENTAL_CALLS = 1  # of an op that has an OpInfo of its own, from each other OpInfo
LARGEST = 50_000
# These reach nothing of interest that others do not, and are slow.
SKIPPED = ("fft.", "jiterator", "linalg.", "masked.", "signal.", "sparse.", "svd", "pca", "lu", "torch._sc")
KEPT = ("linalg.vector_norm", "linalg.cross")


@dataclass
class Frozen:
    """A tensor as plain data, which pickles a hundred times faster."""

    memory: bytes
    dtype: torch.dtype
    shape: tuple
    strides: tuple
    device: str

    @classmethod
    def of(cls, tensor):
        dims = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in dims) if tensor.numel() else 0
        memory = tensor.detach().as_strided((span,), (1,)).cpu().view(torch.uint8).numpy().tobytes()
        return cls(memory, tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.device.type)

    def thaw(self):
        if not self.memory:
            return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)
        flat = torch.frombuffer(bytearray(self.memory), dtype=self.dtype).to(self.device, copy=True)
        return flat.as_strided(self.shape, self.strides)


@dataclass
class Captured:
    name: str
    arguments: dict
    dtype: torch.dtype  # tensors of this dtype are the data; the rest are indices, masks and statistics
    incidental: bool

    def thaw(self):
        def thaw_leaf(leaf):
            if isinstance(leaf, Frozen):
                return leaf.thaw()
            return getattr(torch, leaf.name) if isinstance(leaf, Named) else leaf

        return Call(overload(self.name), (), map_leaves(thaw_leaf, self.arguments))


@dataclass
class Named:
    """A constant of torch's that does not pickle."""

    name: str


def _freeze(leaf):
    if isinstance(leaf, torch.memory_format | torch.layout):
        return Named(str(leaf).removeprefix("torch."))
    if isinstance(leaf, torch.Generator):
        return None
    return Frozen.of(leaf) if isinstance(leaf, torch.Tensor) else leaf


def _is_ordinary(tensor):
    if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_neg() or tensor.is_meta:
        return False
    return tensor.numel() <= LARGEST and not tensor._is_zerotensor()


class Recorder(TorchDispatchMode):
    def __init__(self, info, dtype, names_with_opinfo):
        super().__init__()
        self.dtype, self.calls, self.seen, self.counts = dtype, [], set(), Counter()
        self.others = names_with_opinfo - _names(info)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        incidental = stem(func.__name__) in self.others
        limit = INCIDENTAL_CALLS if incidental else SAMPLES_PER_OPINFO
        if func.namespace == "aten" and stem(func.__name__) != "set" and self.counts[func] < limit:
            self._note(func, args, kwargs, incidental)
        return func(*args, **kwargs)

    def _note(self, func, args, kwargs, incidental):
        call = Call.bind(func, args, kwargs)
        signature = str(call)
        if signature not in self.seen and all(map(_is_ordinary, call.tensors)):
            self.seen.add(signature)
            self.counts[func] += 1
            arguments = map_leaves(_freeze, call.kwargs)
            self.calls.append(Captured(func.__name__, arguments, self.dtype, incidental))


def _names(info):
    return {stem(name.rpartition(".")[2]) for name in (info.name, info.aten_name or info.name)}


def spread(items, count):
    """`count` items from all over a list. The golden ratio avoids falling in step with nested loops."""
    if len(items) <= count:
        return list(items)
    order = sorted(range(len(items)), key=lambda index: index * 0.6180339887 % 1)
    return [items[index] for index in sorted(order[:count])]


def _run(info, sample, recorder):
    # A sample that stock refuses has been noted by then, and gems has to refuse it too.
    with contextlib.suppress(Exception):
        with recorder:
            result = info.op(sample.input, *sample.args, **sample.kwargs)
        outputs = [output for output in tensors(result) if output.requires_grad]
        if outputs:
            cotangents = map_tensors(torch.randn_like, outputs)
            with recorder:
                torch.autograd.backward(outputs, cotangents)


def _samples(info, device, dtype, errors):
    torch.manual_seed(0)
    if errors:
        found = info.error_inputs_func(info, device) if info.error_inputs_func else ()
        return [error.sample_input for error in found]
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
    samples = info.sample_inputs_func(info, device, dtype, differentiable and dtype.is_floating_point)
    return spread(list(samples), SAMPLES_PER_OPINFO)


def capture(device, dtype, shard, shards):
    """Calls by stem, from one shard of the OpInfos. No dtype stands for the samples that must raise."""
    from torch.testing._internal.common_methods_invocations import op_db

    infos = [info for info in op_db if info.name in KEPT or not info.name.startswith(SKIPPED)]
    names_with_opinfo = set().union(*map(_names, infos))
    found = defaultdict(list)
    with warnings.catch_warnings(), torch.autograd.set_multithreading_enabled(False):
        warnings.simplefilter("ignore")
        for info in infos[shard::shards]:
            if dtype and not info.supports_dtype(dtype, device):
                continue
            recorder = Recorder(info, dtype or torch.float32, names_with_opinfo)
            # An OpInfo that cannot make samples here shows up as an overload that no case reached.
            with contextlib.suppress(Exception):
                for sample in _samples(info, device, dtype, errors=dtype is None):
                    _run(info, sample, recorder)
            for captured in recorder.calls:
                found[stem(captured.name)].append(captured)
    return found
