"""Programs that need processes of their own: `python -m tests.robustness.programs NAME`."""

import os
import signal
import sys
import threading

import torch

import gems


def served_product():
    """Runs two kernels, on several threads, and checks them."""
    x = torch.ones(300, 400)
    with gems.use_gems(only=["mul", "sum"], force=True, devices="cpu"), gems.record() as calls:
        total = (x * 2).sum(1)
    assert total.tolist() == [800] * 300
    assert len(calls.handled) == 2 and not calls.fallbacks


def _train(model, inputs):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        model(inputs).square().mean().backward()
        optimiser.step()
    return list(model.parameters())


def distributed():
    def network():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 4))

    torch.distributed.init_process_group("gloo")
    alone, shared = network(), network()
    inputs = torch.randn(16, 16)
    expected = _train(alone, inputs)
    with gems.use_gems(force=True, devices="cpu"), gems.record() as calls:
        share = inputs.chunk(2)[torch.distributed.get_rank()]
        actual = _train(torch.nn.parallel.DistributedDataParallel(shared), share)
    torch.testing.assert_close(actual, expected)
    assert calls.handled["addmm.default"] == 6
    torch.distributed.destroy_process_group()


class Doubled(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        gems.enable(only=["mul"], force=True, devices="cpu")
        with gems.record() as calls:
            return (torch.full((200_000,), float(index)) * 2)[-1], calls.handled["mul.Tensor"]


def loaders():
    Doubled()[0]  # The threads exist before the fork.
    for start in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(
            Doubled(), 4, num_workers=1, multiprocessing_context=start, timeout=120
        )
        assert [each.tolist() for each in next(iter(loader))] == [[0, 2, 4, 6], [1] * 4]


def interrupted():
    x = torch.ones(300, 300)
    with gems.use_gems(only=["mm"], force=True, devices="cpu"), gems.record() as calls:
        x @ x
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            while True:
                x @ x
        except KeyboardInterrupt:
            assert (x @ x)[0, 0] == 300
    assert calls.handled["mm.default"] > 2


def preloaded_openmp():
    """A copy of the runtime under another name is preloaded, and so is the one that torch calls."""
    x = torch.ones(1 << 20)
    torch.set_num_threads(3)
    x.exp()
    threads = len(os.listdir("/proc/self/task"))
    with gems.use_gems(only=["exp"], force=True, devices="cpu"), gems.record() as calls:
        x.exp()
    assert calls.handled["exp.default"] == 1
    assert len(os.listdir("/proc/self/task")) == threads, "gems started a second team of threads"


def import_changes_nothing():
    assert "llvmlite" not in sys.modules and "gems.ops" not in sys.modules
    with gems.record() as calls:
        torch.ones(3) + 1
    assert not calls.handled and not gems.registered_ops()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
