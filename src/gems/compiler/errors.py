"""What the back end raises."""


class CompileError(RuntimeError):
    """A kernel holds something that has no CPU lowering."""


class KernelAssertionError(RuntimeError):
    """A `tl.device_assert` failed while the kernel ran."""
