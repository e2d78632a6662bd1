import torch

from ..case import ROWS, Case, at_least, one

CASES = [
    Case("sum", lambda x: x.sum(-1), one, ROWS, at_least(0.95)),
    Case("sum_axis0", lambda x: x.sum(0), one, ROWS, at_least(0.95)),
    Case("sum_all", torch.sum, one, ROWS, at_least(None), quick=False),
    Case("argmax", lambda x: x.argmax(-1), one, ROWS, at_least(3)),
    Case("max_axis0", lambda x: x.max(0), one, ROWS, at_least(None), quick=False),
    Case("var", lambda x: x.var(-1), one, ROWS, at_least(3)),
    Case("cumsum", lambda x: x.cumsum(-1), one, ROWS, at_least(1.2)),
]
