import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from gems.cuda_on_cpu import autocast


def test_the_lists_are_those_in_torchs_header():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")

    def listed(macro):
        body = re.search(rf"#define AT_FORALL_{macro}\(_\)(.*)", header)[1]
        return {name.replace(", ", ".") for name in re.findall(r" _\(([\w, ]+)\)", body)} - {""}

    for ours, theirs in (
        (autocast.LOWER_PRECISION, listed("LOWER_PRECISION_FP")),
        (autocast.FLOAT32, listed("FP32") | listed("FP32_SET_OPT_DTYPE")),
        (autocast.WIDEST, listed("PROMOTE")),
    ):
        assert len(theirs) > 5 and {name for name in theirs if "dimname" not in name.lower()} <= {*ours}


@pytest.mark.parametrize(("given", "low"), [(None, torch.float16), (torch.bfloat16, torch.bfloat16)])
def test_dtypes_are_cudas(given, low):
    x = torch.rand(4, 4, device="cuda")
    with torch.autocast("cuda", dtype=given):
        assert torch.is_autocast_enabled() and not torch.is_autocast_enabled("cpu")
        half = x @ x
        in_float32 = [half.softmax(0), half.sum(), half.exp(), F.layer_norm(half, [4]), half**2]
        in_float32 += [torch.addcmul(x, half, half), x.cpu() @ x.cpu()]
        left_alone = [half, half.relu(), half.softmax(0, dtype=low), torch.addcmul(half, half, half)]
        assert (x.double() @ x.double()).dtype == torch.float64
        with torch.autocast("cuda", enabled=False):
            in_float32.append(x @ x)
    assert {each.dtype for each in (*in_float32, x @ x)} == {torch.float32}
    assert {each.dtype for each in left_alone} == {low}
    assert torch.equal(half, x.to(low) @ x.to(low))


class Recording(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x, seen):
        seen((x @ x).dtype)
        return x.clone()

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, gradient):
        return gradient, None


def test_a_training_step_with_a_scaler_and_a_checkpoint():
    layer, x, seen = torch.nn.Linear(4, 4).cuda(), torch.rand(4, 4, device="cuda"), set()
    optimiser, scaler = torch.optim.SGD(layer.parameters(), lr=1), torch.amp.GradScaler("cuda", init_scale=64)
    expected = layer.bias.detach() - 4
    with torch.autocast("cuda"):
        y = checkpoint(layer, x, use_reentrant=False)
        loss = Recording.apply(y, seen.add).sum()
    scaler.scale(loss).backward()
    assert (y.dtype, seen, layer.bias.grad.tolist()) == (torch.float16, {torch.float32}, [4 * 64] * 4)
    scaler.step(optimiser)
    scaler.update()
    assert torch.equal(layer.bias, expected)
