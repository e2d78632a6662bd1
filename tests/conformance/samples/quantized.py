import torch

from . import call, samples

ACTIVATIONS = [torch.float32, torch.bfloat16, torch.float16]


def _bytes(make, *shape, dtype=torch.int8):
    return make(*shape, dtype=dtype, low=torch.iinfo(dtype).min, high=torch.iinfo(dtype).max + 1)


# The suite asks for int32, the dtype of the result.
@samples("_int_mm.default", dtypes=[torch.int32])
def int8_matrices(make):
    yield call(_bytes(make, 24, 40), _bytes(make, 16, 40).T)
    yield call(_bytes(make, 2, 7), _bytes(make, 7, 5))


@samples("_weight_int8pack_mm.default", dtypes=ACTIVATIONS)
def int8_weights(make):
    for rows in (1, 20):
        yield call(make(rows, 48, low=0), make(7, 48, dtype=torch.int8, low=0, high=128), make(7))


@samples("_weight_int4pack_mm_for_cpu.default", dtypes=ACTIVATIONS)
def int4_weights(make):
    for rows in (1, 20):
        scales_and_zeros = make(2, 64, 2, low=1, high=2)
        scales_and_zeros[..., 1] += 16
        yield call(make(rows, 64, low=0), _bytes(make, 64, 32, dtype=torch.uint8), 32, scales_and_zeros)


@samples("_dyn_quant_matmul_4bit.default", dtypes=[torch.float32, torch.bfloat16])
def int4_weights_and_int8_activations(make):
    if make.device.type == "cpu":
        weights, scales = _bytes(make, 5, 32, dtype=torch.uint8), make(5, 1, dtype=torch.float32)
        packed = torch.ops.aten._dyn_quant_pack_4bit_weight(weights, scales, None, 64, 64, 5)
        for rows in (1, 20):
            yield call(make(rows, 64), packed, 64, 64, 5)


@samples("_scaled_mm.default", dtypes=ACTIVATIONS)
def fp8_matrices(make):
    a, b = (make(rows, 32, low=0).to(torch.float8_e4m3fn) for rows in (20, 16))
    scales = (make(dtype=torch.float32) for _ in range(2))
    yield call(a, b.T, *scales, None, None, make.dtype)
