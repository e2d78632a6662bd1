import torch
import torch.nn.functional as F

from ..case import ROWS, Case, at_least, one, two

aten = torch.ops.aten

CASES = [
    Case("add", torch.add, two, ROWS, at_least(0.95)),
    Case("mul", torch.mul, two, ROWS, at_least(0.95)),
    Case("add_bias", torch.add, lambda make, p, d: [make(p, d), make(d)], ROWS, at_least(0.95)),
    Case("gelu", F.gelu, one, ROWS, at_least(1.5)),
    Case("gelu_tanh", lambda x: F.gelu(x, approximate="tanh"), one, ROWS, at_least(1.5)),
    Case("gelu_backward", aten.gelu_backward.default, two, ROWS, at_least(1.5)),
    Case("tanh", torch.tanh, one, ROWS, at_least(1.5)),
    Case("silu", F.silu, one, ROWS, at_least(1.5)),
    Case("silu_backward", aten.silu_backward.default, two, ROWS, at_least(1.5)),
    Case("where", torch.where, lambda make, *s: [make.mask(*s), *two(make, *s)], ROWS, at_least(1.5)),
]
