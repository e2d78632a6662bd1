"""What the parts of the code generator share while they lower one kernel."""

from ...runtime.target import Target
from ..analysis.steps import operand_axis
from ..ir import Layout, Op, Value
from ..opset import BUFFER_VIEWS, VIEWS, mask_of, operand_named
from ..schedule import Schedule
from .buffers import Arena, Buffer
from .builder import Builder
from .elementwise import Elementwise
from .memory import Memory
from .registers import Reg


class Context:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self.storage, self.target = schedule, schedule.storage, target
        self.enabled = schedule.enabled
        self.code = Builder()
        self.scalars: dict[Value, Reg] = {}
        self.memory = Memory(self.code, target)
        self.elementwise = Elementwise(self.code, target, self.scalars)
        self.arena = Arena(self.memory, Reg(self.code, "ptr", 0, "%scratch"))
        loads = (op for op in self.storage.order.ops if op.name == "load")
        self.load_masks = {mask for op in loads if (mask := mask_of(op)) and mask.shape}
        self.buffers: dict[Value, Buffer] = {}
        # For a loop's accumulators that were never cleared: whether this is the first iteration.
        self.is_still_zero: dict[Value, Reg] = {}
        self.faults: list[str] = []
        self._varies: dict[tuple[Value, int], bool] = {}

    def buffer(self, value: Value) -> Buffer:
        """Allocated on first use."""
        home = self.storage.home(value)
        if home not in self.buffers:
            self.buffers[home] = self.arena.allocate(home.element, home.shape, Layout.of(home))
        return self.buffers[home]

    def extent(self, op: Op, name: str, size: int) -> Reg | int:
        """How much of a dimension must be computed; see passes/dot_extents.py."""
        extent = operand_named(op, name)
        return size if extent is None or self.scalars[extent].constant == size else self.scalars[extent]

    def fail(self, op: Op, message: str) -> None:
        """Ends the program, with a status that the launcher turns into this message."""
        self.faults.append(f"{op.location}: {message}")
        self.code.return_(len(self.faults))

    def varies(self, value: Value, axis: int) -> bool:
        """False only where the block is certainly the same all along `axis`."""
        if (value, axis) not in self._varies:
            self._varies[value, axis] = self._derive_variation(value, axis)
        return self._varies[value, axis]

    def _derive_variation(self, value: Value, axis: int) -> bool:
        op = value.op
        if op is None or self.storage.is_stored(value) or op.name in BUFFER_VIEWS or op.name == "make_range":
            return True
        if op.name in VIEWS:
            source = operand_axis(op, axis)
            return source is not None and self.varies(op.operands[0], source)
        # A list, because recursion through a generator would use up the C stack.
        return True in [self.varies(operand, axis) for operand in op.operands if operand.shape]
