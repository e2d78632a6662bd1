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


@samples("_embedding_bag_forward_only.default")
def bags(make):
    offsets = torch.tensor([0, 3, 3, 9], device=make.device)
    for mode in range(3):
        yield call(make(6, 20), make.index(6, 9), offsets, False, mode, False, None, mode == 1, mode - 1)


@samples("_embedding_bag_dense_backward.default")
def bag_gradients(make):
    indices, sizes = make.index(6, 5), torch.tensor([2, 0, 3], device=make.device)
    bag_of_each = torch.tensor([0, 0, 2, 2, 2], device=make.device)
    yield call(make(3, 20), indices, bag_of_each, sizes, sizes, 6, False, 0, make(5))
    yield call(make(3, 20), indices, bag_of_each, sizes, sizes, 6, False, 1, None, 1)
