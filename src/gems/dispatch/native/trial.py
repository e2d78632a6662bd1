"""`python -m gems.dispatch.native.trial DEVICE` proves that the native entry fits the installed torch.

It puts small planners behind real overloads, and compares what native code reads and does with what Python
sees. A wrong layout may well crash it, which is why it has a process of its own. No kernel is compiled.
"""

import ctypes
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...backends.cpu import CPU
from ...backends.launching import PackedCall, Value
from ...backends.nvidia import NVIDIA
from ...interop import torch_internals
from ...meta.array import Array
from ...meta.declining import decline
from ...meta.dtypes import ALL
from ...plan import builder, steps
from ...plan.number import Number, item
from ...plan.values import buffers_in
from ...templates.outputs import sized
from ..planning import Planning
from ..recording import record
from ..registry import Operator

aten = torch.ops.aten


def expect(what: str, actual: Any, expected: Any) -> None:
    if actual != expected:
        raise SystemExit(f"{what}: {actual}, not {expected}")


class Trial:
    def __init__(self, device_type: str) -> None:
        self.backend = CPU if device_type == "cpu" else NVIDIA
        self.make: Callable[..., torch.Tensor] = lambda *shape, **options: torch.ones(
            shape, **{"device": device_type, **options}
        )
        self.launched: list[int] = []
        self.kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))(self._take_block)

    def _take_block(self, block: Any) -> int:
        self.launched = block[2 : 2 + block[1]]
        return 0

    def launch(self, *operands: Array | Number) -> None:
        """Plans a launch that leaves the words which it was given in `self.launched`."""
        values = [Value("i64", each if isinstance(each, Array) else each.value) for each in operands]
        address = ctypes.cast(self.kernel, ctypes.c_void_p).value or 0
        call = PackedCall(address, [address, len(values)], values, sys.exit)
        builder.active.get().steps.append(steps.Launch("trial", call, list(buffers_in(operands)), []))

    @contextmanager
    def serving(self, overload: Any, planner: Callable[..., Any], *dynamic: str) -> Iterator[Any]:
        from .entry import NativeEntry  # Its import already relies on libtorch.

        operator = Operator(overload.__name__, overload, planner, "trial", ALL, frozenset(dynamic))
        entry = NativeEntry(overload, self.backend.device_type, Planning(operator, self.backend))
        unregister = entry.register()
        with record() as calls:
            yield calls
        unregister()
        expect(f"{overload} reached the native entry", bool(calls.handled or calls.fallbacks), True)
        expect(f"{overload} needed Python", entry.python_entry, None)

    def seen_by_planner(self, overload: Any, *arguments: Any, **named: Any) -> Any:
        """The planner declines, so the stock kernel is called too."""
        seen = []

        def planner(*given: Any, **by_name: Any) -> None:
            seen.append(torch_internals.tree_map_only(Array, _layout, [*given, *by_name.values()]))
            decline()

        expected = overload(*arguments, **named)
        with self.serving(overload, planner):
            actual = overload(*arguments, **named)
        torch.testing.assert_close(actual, expected)
        return seen[0]

    def check_arguments(self) -> None:
        short, long = self.make(2, 3).T, self.make(2, 1, 3, 1, 2, 5, 7, dtype=torch.int16)[..., 1::2]
        for x in (short, long):
            seen = self.seen_by_planner(aten.sum.dim_IntList, x, [0, -1], True, dtype=torch.float64)
            expect("a sum's arguments", seen, [_layout(x), [0, -1], True, torch.float64])
        seen = self.seen_by_planner(aten.cat.default, [short, short[:1]], 0)
        expect("a list of tensors", seen, [[_layout(short), _layout(short[:1])], 0])
        expect("a string", self.seen_by_planner(aten.gelu.default, short, approximate="tanh")[1], "tanh")
        x = self.make(2, 3)  # `batch_norm` passes undefined tensors for those that are missing.
        with self.serving(
            aten.native_batch_norm.default, lambda x, weight, *_: decline(str(weight))
        ) as calls:
            torch.batch_norm(x, None, None, None, None, True, 0.1, 0.1, False)
        expect("an undefined tensor", [reason for _, reason in calls.fallbacks], ["None"])
        expect("numbers", self.seen_by_planner(aten.clamp.default, short, None, 2.5)[1:], [None, 2.5])
        options = {"layout": torch.strided, "device": short.device, "memory_format": torch.contiguous_format}
        seen = self.seen_by_planner(aten.ones_like.default, short, **options)
        expect("options", seen[2:], [torch.strided, short.device, None, torch.contiguous_format])

    def check_addresses_and_numbers(self) -> None:
        def planner(x: Array, other: Any, *, alpha: Number) -> Array:
            out = builder.empty((3, 4), torch.int16)
            self.launch(x, out, other if isinstance(other, Number) else item(other), alpha)
            return out.narrow(1, 1, 2).transpose()

        x = self.make(9, dtype=torch.int32)[2:]
        with self.serving(aten.add.Tensor, planner, "other", "alpha"):
            for other in (-7, torch.tensor(-7, dtype=torch.int8)):
                y = torch.add(x, other, alpha=5)
                expect("a launch's words", self.launched, [x.data_ptr(), y.data_ptr() - 2, -7, 5])
                expect("a result", (_layout(y), y.device), (((2, 3), (1, 4), torch.int16), x.device))

    def check_references(self) -> None:
        x = self.make(4)
        with self.serving(aten.frexp.Tensor, lambda x: (builder.empty((2,), x.dtype), None)):
            result, missing = aten.frexp.Tensor(x)
        expect("an undefined tensor", missing, None)
        with self.serving(aten.neg_.default, lambda x: x):
            expect("an argument as the result", x.neg_() is x, True)
        expect("references", [torch_internals.use_count(each) for each in (x, result)], [1, 1])
        watched = weakref.ref(x), weakref.ref(result.untyped_storage())
        del x, result
        gc.collect()
        expect("freed tensors", [each() for each in watched], [None, None])

    def check_storages(self) -> None:
        def planner(x: Array, *, out: Array) -> Array:
            builder.guard_storage_size(x, 12, "another size")
            self.launch(x)
            return sized(out, (2, 3), (1, 2))

        x, out = self.make(3), self.make(0)
        with self.serving(aten.neg.out, planner) as calls:
            torch.neg(x, out=out)
            for each in (self.make(4)[1:], torch_internals.lazy_clone(x)):
                torch.neg(each, out=self.make(0))
        expect("a resized tensor", _layout(out), ((2, 3), (1, 2), out.dtype))
        expect(
            "reasons", {reason for _, reason in calls.fallbacks}, {"another size", "copy-on-write storage"}
        )

    def check_seeds_and_versions(self) -> None:
        def planner(x: Array, p: float, *, generator: Any) -> Array:
            builder.active.get().guards.append(steps.Writable("read-only", list(buffers_in(x))))
            builder.draw_seed(generator)
            builder.bump_version([x])
            return x

        x, frozen = self.make(3), torch.inference_mode()(self.make)(3)
        ours, theirs = (torch.Generator(x.device).manual_seed(1) for _ in range(2))
        self.make(1, dtype=torch.int64).random_(generator=theirs)
        with self.serving(aten.bernoulli_.float, planner) as calls:
            x.bernoulli_(0.5, generator=ours).bernoulli_(0.5)
            _error_of(frozen.bernoulli_, 0.5)
        expect("a generator's state", ours.get_state().tolist(), theirs.get_state().tolist())
        expect("a version", torch_internals.version_of(x), 4)  # Autograd counts each call too.
        expect("reasons", [reason for _, reason in calls.fallbacks], ["read-only"])

    def check_errors(self) -> None:
        def planner(x: Array) -> Array:
            if x.ndim > 1:
                raise KeyboardInterrupt
            return builder.empty((1 << 60,), torch.uint8) if x.ndim else decline()

        with self.serving(aten.trace.default, planner):
            errors = [_error_of(torch.trace, self.make(*shape)) for shape in ((), (1,), (1, 1))]
        expect("errors", [isinstance(each, RuntimeError) for each in errors], [True, True, False])
        expect("an error of Python's", type(errors[2]), KeyboardInterrupt)

    def check_allocator(self) -> None:
        from .allocator import current_arena, open_arena

        if not self.backend.is_cpu or not (arena := current_arena()):
            return
        close = open_arena()
        large, small = self.make(1 << 20), self.make(3)
        expect("a large tensor's place", 0 <= large.data_ptr() - arena.base < arena.size, True)
        expect("its storage's device", large.untyped_storage().device, torch.device("cpu"))
        copy = torch_internals.lazy_clone(large).add_(small[0])  # Which calls the allocator's other methods.
        expect("a copy", (copy.mean().item(), large.mean().item()), (2, 1))
        del large, copy
        expect("memory in use", arena.in_use, 0)
        close()

    def check_settings(self) -> None:
        """Each is changed in turn, which must lead to a new plan."""
        threads, cublas = torch.get_num_threads(), torch.backends.cuda.matmul
        cudnn: Any = torch.backends.cudnn
        changes: dict[Any, Callable[[], Any]] = {
            torch.get_default_dtype: lambda: torch.set_default_dtype(torch.float64),
            torch.get_num_threads: lambda: torch.set_num_threads(threads + 1),
            torch_internals.cublas_allows_tf32: lambda: setattr(cublas, "fp32_precision", "tf32"),
            torch_internals.cudnn_allows_tf32: lambda: setattr(cudnn.conv, "fp32_precision", "ieee"),
        }
        plans = []

        def planner(x: Array) -> Array:
            plans.append([builder.guard_setting(read) for read in changes])
            return x

        x = self.make(2)
        with self.serving(aten.abs_.default, planner):
            for count, change in enumerate([lambda: None, *changes.values()], 1):
                change()
                x.abs_().abs_()
                expect("plans after a change of settings", len(plans), count)


def _layout(tensor: Any) -> tuple[Any, ...]:
    strides = tensor.strides if isinstance(tensor, Array) else tensor.stride()
    return tuple(tensor.shape), tuple(strides), tensor.dtype


def _error_of(function: Callable[..., Any], *arguments: Any) -> BaseException | None:
    try:
        function(*arguments)
    except BaseException as error:
        return error
    return None


def main(device_type: str) -> None:
    trial = Trial(device_type)
    trial.make(1)
    print("started", flush=True)  # A failure before this is the machine's, and says nothing about torch.
    for name, check in vars(Trial).items():
        if name.startswith("check_"):
            check(trial)
    print("passed")


if __name__ == "__main__":
    main(sys.argv[1])
