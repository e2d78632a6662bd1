from . import call, samples


@samples("_conv_depthwise2d.default")
def depthwise(make):
    for multiplier in (1, 2):
        weight, bias = make(5 * multiplier, 1, 3, 2), make(5 * multiplier)
        yield call(make(2, 5, 9, 8), weight, [3, 2], bias, [2, 1], [1, 1], [1, 2])
