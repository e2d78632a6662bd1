from . import call, samples

SIZES = ([4, 25], [9, 3])


@samples("_upsample_lanczos2d_aa.default")
def lanczos(make):
    for size in SIZES:
        yield call(make(2, 3, 13, 11), size, False)


@samples("_upsample_lanczos2d_aa_backward.default")
def lanczos_gradient(make):
    for size in SIZES:
        yield call(make(2, 3, *size), size, [2, 3, 13, 11], False)
