from . import DTYPES, call, samples


@samples("bernoulli_.Tensor")
def coins(make):
    yield call(make(5, 70), make(70, low=0, high=1))


@samples("native_dropout.default")
def dropout(make):
    for p, train in [(0.3, True), (0.0, True), (1.0, None), (0.5, False)]:
        yield call(make(5, 70), p, train)


@samples("random_.from", dtypes=DTYPES)
def integers_between(make):
    yield call(make(5, 70), 0, 2)
    yield call(make(3), 2, 2)


@samples("random_.to", dtypes=DTYPES)
def integers_below(make):
    yield call(make(5, 70), 2)


@samples("poisson.default")
def counts(make):
    yield call(make(5, 70, low=0, high=30))
    yield call(make(low=0))
    yield call(make(0, 3))
    yield call(make(4, high=-1))
