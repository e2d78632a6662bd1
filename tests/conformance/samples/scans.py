"""The overloads behind torch's composite scans."""

from . import DTYPES, call, samples


@samples("_cummax_helper.default", "_cummin_helper.default", dtypes=DTYPES)
def into_given_tensors(make):
    for dim in (0, 1):
        yield call(make(5, 40), make(5, 40), make.index(9, 5, 40), dim)


@samples("_logcumsumexp.default")
def running_log_sums(make):
    for dim in (0, -1):
        yield call(make(5, 40), dim)
