"""The integer and bit functions, against Python's integers."""

import numpy as np
import pytest

from .harness import combinations, run


def integers(dtype, arity=1):
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = np.array([0, 1, 2, info.min, info.max, info.max - 1, -1 if info.min else 3], dtype)

    def column(edge):
        values = random.integers(info.min, info.max, 200, dtype)
        return np.concatenate([edge, values, values >> random.integers(0, info.bits, 200, dtype)])

    return [column(edge) for edge in combinations(edges, arity)]


def check(references, operands, result):
    modulus = 1 << np.iinfo(result).bits
    for (name, reference), actual in zip(
        references.items(), run(list(references), operands, result), strict=True
    ):
        expected = [
            reference(*point) % modulus for point in zip(*(x.tolist() for x in operands), strict=True)
        ]
        assert [value % modulus for value in actual.tolist()] == expected, name


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_counting_bits(dtype):
    width = np.iinfo(dtype).bits
    references = {
        "clz": lambda x: width - (x % 2**width).bit_length(),
        "popc": lambda x: (x % 2**width).bit_count(),
        "ffs": lambda x: (x & -x).bit_length(),
        "brev": lambda x: int(f"{x % 2**width:0{width}b}"[::-1], 2),
        "abs": abs,
    }
    check(references, integers(dtype), dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_products_and_means(dtype):
    info = np.iinfo(dtype)
    references = {"mulhi": lambda x, y: x * y >> info.bits}
    if info.bits == 32:
        bias = 1 << 23 if info.min else 0
        references["mul24"] = lambda x, y: ((x + bias) % 2**24 - bias) * ((y + bias) % 2**24 - bias)
        references |= {"hadd": lambda x, y: (x + y) >> 1, "rhadd": lambda x, y: (x + y + 1) >> 1}
    check(references, integers(dtype, 2), dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_sum_of_absolute_differences(dtype):
    x, y, total = integers(dtype, 3)
    check({"sad": lambda x, y, total: abs(x - y) + total}, [x, y, total.view(np.uint32)], dtype)


def test_byte_perm():
    def byte_perm(x, y, selector):
        source = x.to_bytes(4, "little", signed=True) + y.to_bytes(4, "little", signed=True)
        return int.from_bytes(bytes(source[selector >> 4 * k & 7] for k in range(4)), "little")

    check({"byte_perm": byte_perm}, integers(np.int32, 3), np.int32)


@pytest.mark.parametrize(
    ("name", "source", "result"),
    [
        ("int_as_float", np.int32, np.float32),
        ("uint_as_float", np.uint32, np.float32),
        ("float_as_int", np.float32, np.int32),
        ("float_as_uint", np.float32, np.uint32),
        ("longlong_as_double", np.int64, np.float64),
        ("double_as_longlong", np.float64, np.int64),
    ],
)
def test_reinterpreting_keeps_every_bit(name, source, result):
    x = integers(np.int64)[0].view(source)
    assert run([name], [x], result).tobytes() == x.tobytes()


def test_words_of_a_double():
    x = integers(np.int64)[0].view(np.float64)
    low, high = x.view(np.int32).reshape(-1, 2).T
    np.testing.assert_array_equal(run(["double2loint", "double2hiint"], [x], np.int32), [low, high])
    assert run(["hiloint2double"], [high, low], np.float64).tobytes() == x.tobytes()
