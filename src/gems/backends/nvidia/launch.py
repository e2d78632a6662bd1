"""Native code that launches a loaded kernel from one block of words, on torch's current stream."""

from ...runtime.native import Struct, Trailing, address_of, extern, i32, on_stack

_INVALID_HANDLE = 400  # CUDA_ERROR_INVALID_HANDLE


class Launch(Struct):
    function: int  # These two are `driver.Handles`.
    kernel: int
    device: int
    context: int  # The device's primary one.
    x: int  # The grid.
    y: int
    z: int
    threads: int
    shared_bytes: int
    argument_count: int
    arguments: Trailing[int]


@extern("aoti_torch_get_current_cuda_stream")
def _get_current_stream(device: int, stream: int) -> i32: ...


@extern("cuCtxGetCurrent")
def _get_current_context(context: int) -> i32: ...


@extern("cuCtxSetCurrent")
def _set_current_context(context: int) -> i32: ...


@extern("cuLaunchKernel")
def _launch_kernel(
    function: int, x: int, y: int, z: int, threads_x: int, threads_y: int, threads_z: int, shared_bytes: int,
    stream: int, argument_addresses: int, extra: int,
) -> i32: ...  # fmt: skip


def launch(block: Launch) -> int:
    stream, context = on_stack(int, 1), on_stack(int, 1)
    if _get_current_stream(block.device, stream.address):
        return _INVALID_HANDLE
    function = block.function
    # A thread that has only used torch's cached memory has no context yet.
    if _get_current_context(context.address) or not context[0]:
        _set_current_context(block.context)
    elif context[0] != block.context:  # The caller's own, in which torch's kernels run too.
        function = block.kernel
    addresses = on_stack(int, block.argument_count)
    for k in range(block.argument_count):
        addresses[k] = address_of(block.arguments[k])
    return _launch_kernel(
        function, block.x, block.y, block.z, block.threads, 1, 1, block.shared_bytes, stream[0],
        addresses.address, 0,
    )  # fmt: skip
