"""The cells that torch has only for GPUs. tests/ops/test_recurrent.py holds them to their formulas."""

from . import call, samples

SHAPES = [(5, 7), (3, 1100), (0, 4)]


def _forward(make, gates):
    for (batch, size), has_bias in zip(SHAPES, (False, True, True), strict=True):
        products = (make(batch, gates * size, low=-2, high=2) for _ in range(2))
        biases = (make(gates * size, low=-1, high=1) if has_bias else None for _ in range(2))
        yield call(*products, make(batch, size, low=-2, high=2), *biases)
    yield call(make(2, gates * 3), make(2, gates * 4), make(2, 3))


@samples("_thnn_fused_lstm_cell.default")
def lstm(make):
    return _forward(make, 4)


@samples("_thnn_fused_gru_cell.default")
def gru(make):
    return _forward(make, 3)


@samples("_thnn_fused_lstm_cell_backward_impl.default")
def lstm_backward(make):
    for batch, size in SHAPES:
        grad_h, grad_c, c, new_c = (make(batch, size, low=-2, high=2) for _ in range(4))
        for grads in [(grad_h, grad_c), (grad_h, None), (None, grad_c)]:
            yield call(*grads, c, new_c, make(batch, 4 * size, low=0, high=1), grads[0] is not None)


@samples("_thnn_fused_gru_cell_backward.default")
def gru_backward(make):
    for batch, size in SHAPES:
        for has_bias in (False, True):
            yield call(make(batch, size), make(batch, 5 * size, low=0, high=1), has_bias)
