"""What the back end raises."""


class CompileError(RuntimeError):
    """A kernel holds something that has no CPU lowering."""


class KernelAssertionError(RuntimeError):
    """A `tl.device_assert` failed while the kernel ran."""


class KernelCheckError(RuntimeError):
    """Checked mode found a fault while the kernel ran."""


class KernelBoundsError(KernelCheckError):
    """An access outside the storage of the tensor that its pointer came from."""


class KernelRaceError(KernelCheckError):
    """Two programs reached one element, and one of them with a plain store."""
