"""CTC's edges: ragged and empty sequences, repeated labels, targets that no path reaches, many states."""

import torch

from . import call, samples

WIDE = [torch.float32, torch.float64]


def _sequences(make):
    """The arguments of `_ctc_loss`."""

    def log_probs(*shape):
        return make(*shape, low=-2, high=2).log_softmax(2)

    steps, lengths = [12, 7, 1, 3, 9], [4, 0, 1, 5, 3]
    for zero_infinity in (False, True):
        yield log_probs(12, 5, 4), make.index(3, 5, 6) + 1, steps, lengths, 0, zero_infinity
    yield log_probs(12, 5, 4), make.index(3, sum(lengths)).int(), steps, lengths, 3, True
    yield log_probs(4, 3, 4), make.index(3, 3, 2), [0, 0, 4], [0, 2, 0], 3, True
    yield log_probs(3, 2, 4), make.index(3, 0), [3, 2], [0, 0], 3, False
    yield log_probs(340, 2, 40), make.index(39, 2, 270) + 1, [340, 300], [270, 33], 0, False


@samples("_ctc_loss.default", dtypes=WIDE)
def ctc(make):
    for arguments in _sequences(make):
        yield call(*arguments)
    yield call(make(4, 1, 3), make.index(2, 1, 2), [5], [2], 2)
    yield call(make(4, 1, 3), make.index(2, 1, 2), [4], [3], 2)


@samples("_ctc_loss_backward.default", dtypes=WIDE)
def ctc_backward(make):
    for *inputs, blank, zero_infinity in _sequences(make):
        losses, alpha = torch._ctc_loss(*inputs, blank)
        yield call(make(len(losses)), *inputs, losses, alpha, blank, zero_infinity)
