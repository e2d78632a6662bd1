import torch

from . import call, samples


@samples("_grouped_mm.default", dtypes=[torch.float32, torch.bfloat16, torch.float16])
def groups(make):
    ends = torch.tensor([16, 16, 48], dtype=torch.int32, device=make.device)
    yield call(make(48, 32), make(3, 16, 32).transpose(1, 2), ends)
    yield call(make(3, 16, 32), make(3, 32, 24))
