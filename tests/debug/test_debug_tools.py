import difflib
import math

import pytest
import torch
import triton
import triton.language as tl

import gems
from gems import debug


def test_tensors_are_laid_out_in_blocks(capsys):
    debug.print_tensor(debug.ramp(4, 3).T, "x", block=2)
    assert capsys.readouterr().out.splitlines() == [
        "x: shape (3, 4), stride (1, 3), torch.float32, cpu",
        "  |  0  1 |  2  3",
        "--+-------+------",
        "0 |  0  3 |  6  9",
        "1 |  1  4 |  7 10",
        "--+-------+------",
        "2 |  2  5 |  8 11",
    ]


def test_large_tensors_show_their_edges():
    text = debug.format_tensor(debug.ramp(10, 100, 100, dtype=torch.int64), limit=4)
    assert "0     1 ... |    98    99" in text and "79999" in text and text.endswith("2 more matrices")


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (5,), (2, 1, 3)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.complex64])
def test_any_shape_and_dtype(shape, dtype, tmp_path):
    ones, zeros = torch.ones(shape, dtype=dtype), torch.zeros(shape, dtype=dtype)
    assert str(dtype) in debug.format_tensor(ones)
    assert debug.compare(ones, ones) and debug.compare(ones, ones).heat_map()
    assert str(debug.compare(ones, zeros)).startswith(f"{ones.numel()} of {ones.numel()}")
    debug.dump(ones, tmp_path / "dump", digits=3)
    assert len((tmp_path / "dump").read_text().splitlines()) == 1 + ones.numel()


@pytest.fixture
def comparison():
    expected = torch.zeros(4, 5)
    actual = expected.clone()
    actual[0, 1], actual[1, 4], actual[3, 2] = 0.5, 4.5, math.nan
    actual[2, 0] = expected[2, 0] = math.nan
    actual[3, 0] = expected[3, 0] = math.inf
    return debug.compare(actual, expected, block=2)


@pytest.mark.quick
def test_statistics_and_heat_map(comparison):
    assert not comparison
    assert (comparison.mismatches, comparison.max_error, comparison.mean_error) == (3, 4.5, 5 / 17)
    assert (comparison.worst, comparison.nans, comparison.infinities) == ((3, 2), (2, 1), (1, 1))
    assert comparison.heat_map().splitlines()[1:] == ["     0 1 . 9", "     2 . N ."]


def test_png(comparison, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    comparison.save_heat_map(tmp_path / "map.png")
    pixels = image.imread(tmp_path / "map.png")
    height, width, _ = pixels.shape
    red, _, blue, _ = pixels[3 * height // 4, 4 * width // 9]
    assert blue > 2 * red and pixels[3 * height // 4, width // 6].min() == 1


def test_tolerances_follow_the_dtype():
    assert debug.compare(torch.tensor(1.01).bfloat16(), torch.tensor(1.0))
    assert not debug.compare(torch.tensor(1.01), torch.tensor(1.0))
    assert debug.compare(torch.tensor(1.01), torch.tensor(1.0), atol=0.1)
    assert debug.compare(torch.tensor([2**62 + 1, -1]), torch.tensor([2**62, 2])).errors.tolist() == [1, 3]
    assert not debug.compare(torch.tensor(math.inf), torch.tensor(-math.inf))
    with pytest.raises(ValueError, match="shapes differ"):
        debug.compare(torch.ones(2), torch.ones(2, 1))


def test_dumps_differ_only_where_values_do(tmp_path):
    x = debug.random(3, 2)
    y = x.T.contiguous().T
    y[2, 1] = torch.nextafter(y[2, 1], torch.tensor(9.0))
    debug.dump(x, tmp_path / "x"), debug.dump(y, tmp_path / "y")
    changes = difflib.ndiff(*((tmp_path / name).read_text().splitlines() for name in "xy"))
    assert [line[:8] for line in changes if line[0] in "+-"] == ["- [2, 1]", "+ [2, 1]"]


def test_inputs_are_reproducible():
    state = torch.get_rng_state()
    assert debug.random(4, seed=1).equal(debug.random(4, seed=1))
    assert not debug.random(4, seed=1).equal(debug.random(4, seed=2))
    assert state.equal(torch.get_rng_state())
    q, k, v = debug.attention_inputs(2, 2, kind="ramp")
    assert q.tolist() == [[0, 0.25], [0.5, 0.75]] and k.equal(-q) and v.equal(q)


@triton.jit
def chatty(x_ptr, BLOCK: tl.constexpr = 2):
    x = tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    debug.print_block("first", tl.sum(x))
    debug.print_block("some", x, pid0=(1, 3), pid1=1)
    debug.print_block("row", tl.sum(x), 2, None)


def test_only_chosen_programs_print(capfd):
    chatty[(4, 2)](debug.ramp(8, dtype=torch.int32))
    lines = sorted(capfd.readouterr().out.splitlines())
    assert [(line[4:13], *line.split()[-2:]) for line in lines] == [
        ("(0, 0, 0)", "first:", "1"),
        ("(1, 1, 0)", "some:", "2"),
        ("(1, 1, 0)", "some:", "3"),
        ("(2, 0, 0)", "row:", "9"),
        ("(2, 1, 0)", "row:", "9"),
        ("(3, 1, 0)", "some:", "6"),
        ("(3, 1, 0)", "some:", "7"),
    ]


def test_a_tunable_kernels_launch_is_shown_too():
    kernel = gems.tunable(triton.jit(chatty.fn))
    with debug.show_launches() as launches:
        kernel[(1,)](debug.ramp(8, dtype=torch.int32))
    assert len(launches) == 1


def test_launches_are_shown_on_request(capfd):
    x = debug.ramp(8, dtype=torch.int32)
    with debug.show_launches() as launches:
        chatty[lambda meta: (8 // meta["BLOCK"],)](x)
    chatty[(1,)](x)
    assert len(launches) == 1
    assert "chatty, grid (4,)\n  x_ptr = shape (8,), stride (1,), torch.int32, cpu\n  BLOCK = 2" in (
        capfd.readouterr().out
    )
