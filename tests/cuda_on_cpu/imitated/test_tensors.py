"""Where tensors say they are, and what moving them does."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch

from gems.cuda_on_cpu.factories import FACTORIES

GPU, HOST = torch.device("cuda:0"), torch.device("cpu")
MAKERS = {
    "zeros": lambda **where: torch.zeros(3, **where),
    "randint": lambda **where: torch.randint(5, (3,), **where),
    "arange": lambda **where: torch.arange(3, **where),
    "tensor": lambda **where: torch.tensor([1.0], **where),
    "as_tensor": lambda **where: torch.as_tensor(numpy.ones(3), **where),
    "normal": lambda **where: torch.normal(0, 1, (3,), **where),
    "fftfreq": lambda **where: torch.fft.fftfreq(4, **where),
    "ones_like": lambda **where: torch.ones_like(torch.zeros(3), **where),
    "new_full": lambda **where: torch.zeros(3).new_full((2,), 1, **where),
    "Linear": lambda **where: torch.nn.Linear(2, 2, **where).weight,
}


def where(x):
    assert (x.is_cuda, x.is_cpu, x.get_device()) == (
        (True, False, 0) if x.device == GPU else (False, True, -1)
    )
    return x.device


@pytest.mark.parametrize("maker", MAKERS)
def test_factories(maker):
    make = MAKERS[maker]
    assert [where(make(device=name)) for name in ("cuda", "cuda:0", 0, torch.device("cuda"))] == [GPU] * 4
    assert where(make()) == where(make(device="cpu")) == HOST
    assert make(device="meta").is_meta and not make(device="meta").is_cuda
    with pytest.raises(RuntimeError, match="invalid device ordinal 1"):
        make(device="cuda:1")


def test_every_public_factory_is_wrapped():
    schemas = [each for each in torch._C._jit_get_all_schemas() if each.name.startswith("aten::")]
    names = {each.name[6:] for each in schemas if any(a.name == "device" for a in each.arguments)}
    public = {name for name in names if name[0] != "_" and name.islower() and hasattr(torch, name)}
    assert "zeros" in public and public <= {*FACTORIES[torch]}


def test_a_bare_index_names_the_gpu():
    assert torch.device(0) == GPU


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors():
    assert where(torch.nested.nested_tensor([[1], [2, 3]], device="cuda")) == GPU


def test_aten_takes_the_device_too():
    assert where(torch.ops.aten.zeros([2], device=GPU)) == GPU


@pytest.mark.parametrize("device", [GPU, HOST], ids=str)
def test_results_are_where_their_operands_are(device):
    x = torch.rand(4, 4, device=device, requires_grad=True)
    (x * torch.tensor(2.0)).sum().backward()
    results = [x.t(), 2 * x, x.half(), torch.cat([x, x]), *x.max(0), torch.zeros_like(x), x.new_zeros(1)]
    results += [x.grad, x[torch.tensor([0, 1])], torch.nn.functional.gelu(x), copy.deepcopy(x)]
    assert [where(each) for each in results] == [device] * len(results)


@pytest.mark.parametrize(
    "move",
    [
        lambda x, device: x.to(device),
        lambda x, device: x.to(device=str(device), non_blocking=True),
        lambda x, device: x.to(device, torch.float32, False, False),
        lambda x, device: x.to(torch.zeros(1, device=device)),
        lambda x, device: x.type_as(torch.zeros(1, device=device)),
        lambda x, device: x.cuda() if device == GPU else x.cpu(),
        lambda x, device: torch.as_tensor(x, device=device),
        lambda x, device: x.type(torch.zeros(1, device=device).type()),
        lambda x, device: x.type(torch.cuda.FloatTensor if device == GPU else torch.FloatTensor),
    ],
)
@pytest.mark.parametrize(("source", "target"), [(HOST, GPU), (GPU, HOST)], ids=str)
def test_a_move_copies_and_staying_does_not(move, source, target):
    x = torch.ones(3, device=source) * 2
    assert move(x, source) is x
    there = move(x, target).add_(1)
    assert (where(x), x.tolist(), where(there), there.tolist()) == (source, [2] * 3, target, [3] * 3)


def test_the_device_shares_no_memory_with_numpy():
    array = numpy.zeros(2)
    torch.as_tensor(array, device="cuda").add_(1)
    torch.from_numpy(array).cuda().add_(1)
    assert array.tolist() == [0, 0]


def test_gradients_flow_back_through_a_move():
    x = torch.ones(2, requires_grad=True)
    (3 * x.to("cuda", torch.float64)).sum().backward()
    assert (x.grad.tolist(), where(x.grad)) == ([3, 3], HOST)


def test_modules_move():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    weight = model[0].weight
    for move, device in ((model.cuda, GPU), (lambda: model.to("cpu"), HOST), (lambda: model.to(0), GPU)):
        assert {where(each) for each in move().state_dict().values()} == {device}
    assert model[0].weight is weight


def test_the_default_device():
    with torch.device("cuda"):
        assert where(torch.ones(1)) == where(torch.nn.Linear(1, 1).bias) == torch.get_default_device() == GPU
        assert where(torch.ones(1, device="cpu")) == HOST
    with torch.device("meta"):
        assert torch.ones(1).is_meta
    torch.set_default_device("cuda")
    try:
        assert where(torch.tensor([1])) == GPU
    finally:
        torch.set_default_device(None)
    assert where(torch.ones(1)) == torch.get_default_device() == HOST


def test_pinned_memory():
    x = torch.ones(3)
    pinned = x.pin_memory()
    assert pinned.is_pinned() and pinned[1:].is_pinned() and torch.empty(2, pin_memory=True).is_pinned()
    assert not (x.is_pinned() or (pinned + 1).is_pinned() or pinned.cuda(non_blocking=True).is_pinned())
    assert pinned.pin_memory() is pinned.cpu() is pinned and where(pinned) == HOST
    with pytest.raises(RuntimeError, match="Only dense CPU tensors"):
        torch.empty(2, device="cuda", pin_memory=True)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        assert gradient.is_cuda
        return torch.full(gradient.shape, 2.0, device="cuda") * gradient


def test_backward_passes_and_threads_have_the_device():
    def gradient():
        x = torch.ones(2, device="cuda", requires_grad=True)
        Doubling.apply(x).cpu().sum().backward()
        return x.grad.tolist(), where(x.grad)

    with ThreadPoolExecutor(1) as pool:
        assert gradient() == pool.submit(gradient).result() == ([2, 2], GPU)


def test_saving_and_loading():
    saved = io.BytesIO()
    torch.save(torch.arange(3, device="cuda"), saved)
    assert b"cuda" not in saved.getvalue()
    for location, device in ((None, GPU), ("cuda", GPU), ("cpu", HOST), ({"cpu": "cuda:0"}, GPU)):
        loaded = torch.load(io.BytesIO(saved.getvalue()), map_location=location)
        assert (loaded.tolist(), where(loaded)) == ([0, 1, 2], device)


def test_generators():
    generator = torch.Generator(device="cuda").manual_seed(3)
    assert generator.device.type == "cuda" and torch.Generator().device == HOST
    assert isinstance(generator, torch.Generator) and isinstance(torch.default_generator, torch.Generator)
    first = torch.rand(4, device="cuda", generator=generator)
    torch.cuda.manual_seed_all(3)
    state = torch.cuda.get_rng_state()
    with torch.random.fork_rng(devices=[0]):
        assert torch.equal(torch.rand(4, device="cuda"), first)
    assert not torch.equal(torch.rand(8, device="cuda")[4:], first)
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(4, device="cuda"), first)


def test_a_subclass_knows_the_factories_by_their_public_names():
    class Answering(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return 42 if func is torch.ones_like else super().__torch_function__(func, types, args, kwargs)

    x = torch.zeros(2).as_subclass(Answering)
    assert torch.ones_like(x) == 42
    assert type(x.cuda()) is type(torch.zeros_like(x)) is Answering
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros
