import pytest
import torch
import torch.nn.functional as F
from gated_norm import gated_norm

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def reference(x, gate, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6) * F.silu(gate)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(5, 128), (3, 7, 100)], ids=str)
def test_results_and_gradients(shape, dtype):
    generator = torch.Generator("cuda").manual_seed(0)
    x, gate, dout = torch.randn(3, *shape, generator=generator, device="cuda", dtype=dtype)
    weight = torch.randn(shape[-1], generator=generator, device="cuda", dtype=dtype)

    def results(function, precision):
        leaves = [each.to(precision, copy=True).requires_grad_() for each in (x, gate, weight)]
        out = function(*leaves)
        return [each.to(dtype) for each in (out, *torch.autograd.grad(out, leaves, dout.to(precision)))]

    torch.testing.assert_close(results(gated_norm, dtype), results(reference, torch.float64))


def test_cpu_tensors_are_refused():
    x = torch.ones(2, 8, device="cuda")
    with pytest.raises(ValueError, match="needs CUDA tensors"):
        gated_norm(x, x.cpu(), x[0])
