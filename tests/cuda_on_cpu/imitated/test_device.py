"""`torch.cuda` and `torch.accelerator`."""

import pytest
import torch
import triton


def test_there_is_one_gpu():
    assert torch.cuda.is_available() and torch.accelerator.is_available()
    assert (torch.cuda.device_count(), torch.cuda.current_device()) == (1, 0)
    assert torch.accelerator.current_accelerator().type == "cuda"
    with torch.cuda.device(torch.zeros(1, device="cuda").device), torch.cuda.device(-1):
        torch.cuda.synchronize()
    for ask in (torch.cuda.set_device, torch.cuda.device, torch.cuda.get_device_name):
        with pytest.raises(RuntimeError, match="imitates one GPU"):
            ask(1)


def test_torch_and_triton_describe_the_same_device():
    driver = triton.runtime.driver.active
    device = driver.get_active_torch_device()
    ours, tritons = torch.cuda.get_device_properties(device), driver.utils.get_device_properties(device.index)
    assert device == torch.zeros(1, device="cuda").device
    assert ours.multi_processor_count == tritons["multiprocessor_count"] == torch.get_num_threads()
    assert ours.shared_memory_per_block_optin == tritons["max_shared_mem"]
    assert (ours.major, ours.minor) == torch.cuda.get_device_capability() == (8, 0)
    free, total = torch.cuda.mem_get_info()
    assert 0 < free < total == ours.total_memory


def test_streams_nest():
    default, first, second = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream(priority=-1)
    first.wait_stream(default)
    with torch.cuda.stream(first), torch.cuda.stream(None):
        with second:
            assert torch.cuda.current_stream() is second
        assert torch.accelerator.current_stream() is first
        torch.ones(1, device="cuda").record_stream(first)
    default.wait_event(first.record_event())
    assert torch.cuda.current_stream() is torch.cuda.default_stream() is default


def test_events_read_the_clock(monkeypatch):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(end)
    for event, seconds in ((start, 1.0), (end, 1.25)):
        monkeypatch.setattr("time.perf_counter", lambda seconds=seconds: seconds)
        event.record()
    assert start.elapsed_time(end) == 250
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(torch.cuda.current_stream().record_event())


@pytest.mark.parametrize(
    "use",
    [
        torch.cuda.CUDAGraph,
        torch.cuda.utilization,
        torch.cuda.memory.memory_stats,
        lambda: torch.cuda.graph(None),
        lambda: triton.testing.do_bench_cudagraph(lambda: None),
    ],
)
def test_what_is_not_imitated_says_so(use):
    with pytest.raises(NotImplementedError, match="needs a real GPU"):
        use()


def test_memory_counters_warn_that_they_count_nothing():
    from gems.cuda_on_cpu.device import _uncounted_bytes

    _uncounted_bytes.cache_clear()
    with pytest.warns(RuntimeWarning, match="counts no GPU memory") as caught:
        assert torch.cuda.max_memory_allocated() == torch.cuda.memory_reserved(0) == 0
    assert [each.filename for each in caught] == [__file__]
