import torch

from . import DTYPES, call, samples


@samples("index_select.default", dtypes=DTYPES)
def long_rows(make):
    yield call(make(5, 3000), 0, make.index(5, 19))


@samples("index.Tensor", dtypes=DTYPES)
def several_indices(make):
    x, rows, columns = make(4, 5, 6, 7), make.index(4, 3, 1), make.index(5, 2) - 5
    yield call(x, [None, rows, columns])
    yield call(x, [rows, None, columns.int()])
    yield call(x, [None, make(5, 6, dtype=torch.bool)])
