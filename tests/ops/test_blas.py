import pytest
import torch

import gems
from tests.support import DEVICE, FLOATS, check, check_raises, make, needs, tensor

# Between them they take each row of the tile tables, with edges in every dimension.
SHAPES = [
    (1, 1100, 700),
    (3, 70, 1030),
    (17, 300, 130),
    (300, 20, 70),
    (50, 300, 70),
    (270, 530, 140),
    (9, 9, 5000),
    (2, 131, 1030),
    (2, 5, 70),
    (11, 7, 13),
    (30, 21, 70),
    (3, 21, 9000),
    (2, 3, 40_000),
    (1, 7, 9000),
    (1, 21, 300),
    (2, 70, 300),
    (1, 131, 300),
]


def matrix(rows, columns, layout, dtype=torch.float32):
    return make(rows, columns, dtype=dtype) if layout == "n" else make(columns, rows, dtype=dtype).t()


@pytest.mark.parametrize("layouts", [pytest.param("nt", marks=pytest.mark.quick), "nn", "tn", "tt"])
@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_mm_in_every_transposition(m, n, k, layouts):
    check(torch.mm, matrix(m, k, layouts[0]), matrix(k, n, layouts[1]), served="mm.default")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [SHAPES[0], SHAPES[5], SHAPES[6]])
def test_linear(m, n, k, dtype):
    x, weight, bias = make(m, k, dtype=dtype, low=-1, high=1), make(n, k, dtype=dtype), make(n, dtype=dtype)
    check(torch.nn.functional.linear, x, weight, bias, served="addmm.default")


def test_long_dot_is_cut_into_parts():
    check(torch.dot, make(100_003), make(100_003), served="dot.default")


def test_batches_with_gaps_and_broadcasts():
    a, b = make(3, 70, 80)[:, :, ::2], make(1, 40, 90).expand(3, 40, 90)
    check(torch.baddbmm, make(70, 1), a, b, beta=0.5, alpha=-2, served="baddbmm.default", grad=True)


def test_a_factor_of_zero_hides_nan():
    nan = torch.full((5, 7), torch.nan, device=DEVICE)
    result = check(torch.addmm, nan, make(5, 6), make(6, 7), beta=0, served="addmm.default")
    assert result.isfinite().all()


def test_infinity_does_not_leak_through_the_padding_of_a_tile():
    a, b = make(70, 70), make(70, 70, low=1)
    a[3, 69] = torch.inf
    assert check(torch.mm, a, b, served="mm.default").isfinite().sum() == 69 * 70


def test_no_inner_dimension():
    check(torch.addmm, make(7), make(5, 0), make(0, 7), beta=3, served="addmm.default")


def test_errors_are_torchs():
    check_raises(torch.mm, make(3, 4), make(5, 6))
    check_raises(torch.mm, make(3, 4), make(4, 6, dtype=torch.float64))


@pytest.mark.skipif(DEVICE.type != "cpu", reason="tiles follow the thread count on a CPU only")
def test_result_does_not_depend_on_the_thread_count():
    a, b, threads = make(270, 140), make(140, 530), torch.get_num_threads()
    with gems.use_gems(force=True), gems.record() as calls:
        try:
            results = [(torch.set_num_threads(count), a @ b)[1] for count in (1, 3)]
        finally:
            torch.set_num_threads(threads)
    assert calls.handled["mm.default"] == 2
    assert torch.equal(*results)


@needs("_grouped_mm.default")
@pytest.mark.parametrize("shapes", [((48, 32), (3, 32, 16)), ((3, 16, 32), (32, 48)), ((16, 48), (48, 32))])
def test_grouped_mm(shapes):
    a, b = (make(*shape, dtype=torch.bfloat16) for shape in shapes)
    check(torch._grouped_mm, a, b, tensor([16, 16, 48], torch.int32), served="_grouped_mm.default")
