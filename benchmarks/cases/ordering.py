import torch

from ..case import Case, Shapes, at_least, one

ROWS = Shapes("1024x1024 | 32x49152 1001x3001 1x1000003", "4096x4096 | 64x128256 4099x3001 1x16777259")


def same_values(actual, call, arguments):
    """torch leaves the order of ties open, so an index is right if it is unique and points at its value."""
    values, indices = actual
    if not torch.equal(values, call(*arguments).values):
        return "the values differ from stock's"
    is_unique = bool(indices.sort(-1).values.diff(dim=-1).all())
    return None if is_unique and torch.equal(arguments[0].gather(-1, indices), values) else "wrong indices"


CASES = [
    Case("sort", torch.sort, one, ROWS, at_least(1.2, 0.7), check=same_values),
    Case("topk", lambda x: x.topk(min(50, x.shape[-1])), one, ROWS, at_least(1.2, 0.7), check=same_values),
]
