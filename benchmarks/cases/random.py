import torch
import torch.nn.functional as F

from ..case import ROWS, Case, Shapes, at_least, one, same_distribution

VOCABULARIES = Shapes("256x8192 | 64x49152 1001x3001", "512x32000 | 64x128256 4099x3001")


def rising_weights(make, rows, columns):
    """Far from uniform, so that a sampler that ignores them fails the check."""
    return [
        make.positive(rows, columns) * torch.linspace(0, 1, columns).pow(4).to(make.device, make.dtype),
        1,
    ]


def drawn_by(factory):
    return lambda size, dtype, device: factory(size, dtype=dtype, device=device)


def size(make, *shape):
    return [shape, make.dtype, make.device]


CASES = [
    Case("rand", drawn_by(torch.rand), size, ROWS, at_least(4), check=same_distribution),
    Case("randn", drawn_by(torch.randn), size, ROWS, at_least(4), check=same_distribution),
    Case("dropout", lambda x: F.dropout(x, 0.1), one, ROWS, at_least(4), check=same_distribution),
    Case(
        "multinomial", torch.multinomial, rising_weights, VOCABULARIES, at_least(3), check=same_distribution
    ),
]
