"""What each of two processes runs under torchrun: FSDP2, and a norm that gets DTensors."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module

import gems

from .small_models import VOCABULARY, build


def shard(model, mesh):
    for each in (*model.model.layers, model):
        fully_shard(each, mesh=mesh)


def losses(steps, tokens):
    model = build("Qwen3")
    for step in steps:
        step(model)
    optimizer, found = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(3):
        optimizer.zero_grad()
        found.append(model(tokens, labels=tokens).loss)
        found[-1].backward()
        optimizer.step()
    return torch.stack(found)


def main():
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo")
    mesh = dist.init_device_mesh("cpu", (2,))
    tokens = torch.randint(VOCABULARY, (2, 16), generator=torch.Generator().manual_seed(dist.get_rank()))

    def fsdp(model):
        shard(model, mesh)

    def sequence_parallel(model):
        parallelize_module(model.model.norm, mesh, SequenceParallel(use_local_output=True))

    for parallelize, norms in ((fsdp, 7), (sequence_parallel, 6)):
        expected = losses([parallelize], tokens)
        for steps in ([gems.patch, parallelize], [parallelize, gems.patch]):
            with gems.record() as calls:
                torch.testing.assert_close(losses(steps, tokens), expected)
            assert calls.handled["gems.linear_cross_entropy"] == 3, calls.handled
            assert calls.handled["gems.rms_norm"] == 3 * norms, calls.handled
    dist.destroy_process_group()
    print("all checks passed")


if __name__ == "__main__":
    main()
