"""A call or two from every family, at sizes that end inside a tile, for a memory checker:

gems sanitize --tool memcheck -- python -m tests.memcheck_sample
"""

import torch
import torch.nn.functional as F

import gems
from gems import fused

from .conformance.registry import operators
from .support import make


def trained(function, *inputs):
    out = function(*(each.requires_grad_() for each in inputs))
    torch.autograd.grad(out, inputs, torch.empty_like(out))


def main():
    x, row, index = make(37, 301), make(301), make.index(37, 53)
    image, weight, labels = make(2, 5, 13, 11), make(7, 5, 3, 3), make.index(301, 37)
    half, heads = make(37, 301, dtype=torch.bfloat16), make(2, 3, 77, 64, dtype=torch.bfloat16)
    calls = [
        lambda: x + row,
        lambda: torch.cat([x, x[:, 1:]], 1),
        lambda: x.sum(0),
        lambda: x.cumsum(1),
        lambda: F.layer_norm(x, [301], row, row),
        lambda: F.nll_loss(x, labels),
        lambda: x.index_add(0, index, x[index]),
        lambda: half[:, :50].sort(),
        lambda: torch.rand_like(x),
        lambda: torch._foreach_neg([x, row]),
        lambda: half @ half.T,
        lambda: F.conv2d(image, weight, padding=1),
        lambda: F.max_pool2d(image, 3, 2, 1),
        lambda: F.interpolate(image, scale_factor=1.7, mode="bilinear"),
        lambda: trained(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True), heads),
        lambda: fused.rms_norm(x, row),
    ]
    with gems.use_gems(force=True), gems.record() as recorded:
        for call in calls:
            call()
    families = {name: each.family for name, each in operators().items() if each.module.startswith("gems.ops")}
    missed = set(families.values()) - {families.get(name) for name in recorded.handled}
    assert not missed, f"no kernel ran from {missed}"
    torch.get_device_module(gems.device()).synchronize()
    print(f"gems served {recorded.handled.total()} calls of {len(recorded.handled)} overloads")


if __name__ == "__main__":
    main()
