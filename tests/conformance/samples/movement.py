import torch

from . import DTYPES, call, samples


@samples("cat.default", "stack.default", dtypes=DTYPES)
def many_pieces(make):
    yield call([make(3, 20) for _ in range(19)], 1)
    yield call([make(2, 3, 4, 5).contiguous(memory_format=torch.channels_last) for _ in range(5)], 1)


@samples("roll.default", dtypes=DTYPES)
def channels_last_roll(make):
    image = make(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    yield call(image, [1, -7], [2, 3])
    yield call(image, [4], [2])


@samples("tril_indices.default", "triu_indices.default", dtypes=[torch.int32, torch.int64])
def triangles(make):
    for rows, columns, diagonal in (5, 7, 1), (7, 3, -2), (3, 4, 9), (4, 3, -9), (0, 3, 0):
        yield call(rows, columns, diagonal, dtype=make.dtype, device=make.device)


@samples("col2im.default")
def dilated_windows(make):
    yield call(make(2, 12, 40), [9, 8], [2, 3], [2, 1], [1, 1], [2, 1])


@samples("detach_copy.default", dtypes=DTYPES)
def whole(make):
    yield call(make(3, 4))


@samples("select_copy.int", "split_copy.Tensor", dtypes=DTYPES)
def parts(make):
    yield call(make(5, 4), 1, 1)


@samples("slice_copy.Tensor", dtypes=DTYPES)
def slices(make):
    yield call(make(3, 9), 1, -7, 99, 3)
    yield call(make(3, 9), 0, 2, 1)
