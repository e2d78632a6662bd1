"""The rest of torch, and gems, keep working."""

import copy

import pytest
import torch
from torch.utils.data import DataLoader

import gems


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_training_gives_the_hosts_numbers(options):
    def train(model, x):
        optimiser = torch.optim.AdamW(model.parameters(), **options)
        for _ in range(2):
            model(x)[0].square().sum().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
        return [each.cpu() for each in model.parameters()]

    model, x = torch.nn.LSTM(3, 3), torch.randn(5, 2, 3)
    torch.testing.assert_close(train(copy.deepcopy(model).cuda(), x.cuda()), train(model, x), rtol=0, atol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_pins_its_batches(workers):
    batches = list(DataLoader(torch.arange(4), batch_size=2, pin_memory=True, num_workers=workers))
    assert [(batch.is_pinned(), batch.cuda().tolist()) for batch in batches] == [
        (True, [0, 1]),
        (True, [2, 3]),
    ]


def test_gems_serves_the_devices_tensors():
    x = torch.randn(100, device="cuda")
    with gems.use_gems(only="hypot", force=True), gems.record() as calls:
        result = torch.hypot(x, x)
    assert calls.handled["hypot.default"] == 1 and result.is_cuda and gems.device().type == "cpu"
    torch.testing.assert_close(result, x.abs() * 2**0.5)


def test_a_custom_op_takes_the_kernel_of_its_tensors_device():
    @torch.library.custom_op("imitated::which", mutates_args=(), device_types="cuda")
    def which(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return torch.ones(1, device=x.device)

    assert which(torch.zeros(1, device="cuda")).item() == 1
    with pytest.raises(NotImplementedError, match="CPU"):
        which(torch.zeros(1))
    which.register_kernel("cpu", lambda x: torch.full([1], 2.0))
    assert [which(torch.zeros(1, device=device)).item() for device in ("cuda", "cpu")] == [1, 2]


def test_products_with_an_out_dtype():
    x, total = torch.full((2, 2), 255.0, device="cuda").bfloat16(), torch.ones(2, 2, device="cuda")
    exact = [[2 * 255**2] * 2] * 2  # bf16 does not hold it.
    assert torch.mm(x, x, out_dtype=torch.float32).tolist() == exact
    assert torch.bmm(x[None], x[None], out_dtype=torch.float32).tolist() == [exact]
    torch.addmm(total, x, x, out_dtype=torch.float32, beta=3, out=total)
    assert (total - 3).tolist() == exact
    with pytest.raises(RuntimeError, match="out_dtype must be"):
        torch.mm(x, x, out_dtype=torch.float16)


def padded(x):
    return torch.cat([x, torch.zeros(2, device=x.device)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_transforms():
    x = torch.ones(2, 1, device="cuda")
    assert torch.vmap(padded)(x).tolist() == [[1, 0, 0]] * 2
    assert torch.jit.script(padded)(x[0]).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "backend", ["aot_eager", *(pytest.param(name, marks=pytest.mark.full) for name in ("eager", "inductor"))]
)
def test_compile_makes_one_graph(backend):
    def function(x, device):
        with torch.autocast("cuda", dtype=torch.bfloat16):
            square = x @ x
        return square, padded(x[0]) + torch.ones(4, device="cuda") + torch.arange(4).to(device)

    x = torch.ones(2, 2, device="cuda")
    square, vector = torch.compile(function, backend=backend, fullgraph=True)(x, x.device)
    assert (square.dtype, vector.tolist(), vector.is_cuda) == (torch.bfloat16, [2, 3, 3, 4], True)


def test_compiled_host_code_may_insist_on_the_device():
    def function(x):
        assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
        with torch.cuda.device(x.device):
            programs = torch.cuda.get_device_properties(x.device).multi_processor_count
            return x.cpu().cuda() + x.new_full([1], programs, device=x.device)

    result = torch.compile(function, backend="aot_eager")(torch.zeros(1, device="cuda"))
    assert result.item() == torch.get_num_threads()


@pytest.mark.full
def test_transformers_generates_the_same_tokens_on_both_sides(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).save_pretrained(tmp_path)

    def tokens(device):
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
        result = model.generate(torch.tensor([[3, 4, 5]], device=device), max_new_tokens=5, do_sample=False)
        assert model.device.type == result.device.type == device
        return result.tolist()

    assert tokens("cuda") == tokens("cpu")
