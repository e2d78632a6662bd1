"""What `gems run --compare` makes of its runs, which are given here and not measured."""

import json
import random
import re
from collections import Counter

import pytest

import gems
from gems.dispatch.choice import BY_DEFAULT, NO_KERNEL
from gems.tools.compare import advice, schedule
from gems.tools.compare.sides import Failure, Observation, OpTime, Timing, sides_for
from gems.tools.compare.worker import Answer, Watch
from gems.tools.coverage import Coverage

pytestmark = pytest.mark.quick

# Seconds on stock, plain and forced, and the calls of 100 that plain and forced serve.
OPS = {
    "addmm": (4.0, 4.0, 2.0, 0, 100),  # Wins when forced.
    "_softmax": (1.0, 2.0, 2.0, 100, 100),  # Loses.
    "bmm": (1.0, 3.0, 2.0, 50, 100),  # Forcing only lessens the loss.
    "gelu": (1.0, 0.8, 0.4, 100, 100),  # The same kernels ran on both sides of gems.
    "add": (1.0, 1.5, 3.0, 0, 100),  # The same kernels ran on stock and plain.
    "mul": (1.0, 1.0, 0.95, 0, 100),  # Too little of its own time.
    "neg": (0.002, 0.002, 0.001, 0, 100),  # Too little of the whole.
}
TAILORED = 'gems.enable(unused=["_softmax", "bmm"], force=["addmm"])'


def observation(side):
    k = ["stock", "plain", "forced"].index(side)
    ops = {name: OpTime(100, row[2 + k] if k else 0, row[k]) for name, row in OPS.items()}
    stock = Counter({("add.Tensor", BY_DEFAULT): 100, ("_linalg_svd.default", NO_KERNEL): 1})
    return Observation(sum(op.served for op in ops.values()), False, ops, Coverage(stock=stock))


def side_of(request):
    if request.arguments is None:
        return "stock"
    force = request.arguments.get("force")
    return "forced" if force is True else "tailored" if force else "plain"


@pytest.fixture
def compare(cli, monkeypatch):
    """Each side is given the outcomes of its timed runs. `warm_up` stands in for the other runs."""

    def compared(*options, warm_up=lambda side, watch: observation(side), **runs):
        def run(request):
            side = side_of(request)
            if request.watch is Watch.NOTHING:
                compared.order.append(side[0])
                seconds = runs[side].pop(0)
                return seconds if isinstance(seconds, Failure) else Answer(Timing(seconds, 0.0), None)
            seen = warm_up(side, request.watch)
            return seen if isinstance(seen, Failure) else Answer(Timing(1000.0, 0.0), seen)

        compared.order = []
        monkeypatch.setattr(schedule, "_run", run)
        return cli("run", "--compare", *options, __file__)

    return compared


def test_the_report(compare):
    status, out, _ = compare(stock=[10, 9, 11], plain=[11] * 3, forced=[8] * 3, tailored=[5] * 3)
    assert status == 0 and out.endswith(f"2.00x as fast, with:\n\n    {TAILORED}\n")
    assert "".join(compare.order) == "sptf" + "ptfs" + "tfsp"
    assert re.search(r"^stock +10.0 s +9.00 s +11.0 s +1.00x", out, re.MULTILINE)
    assert re.search(r"^bmm +100 +1.00 s +3.00 s +50% +2.00 s +100%$", out, re.MULTILINE)
    assert re.search(f"{BY_DEFAULT}.*\n.*add.Tensor\n.*{NO_KERNEL}.*\n.*svd", out)
    try:
        exec(TAILORED)
        assert "addmm.default" in gems.registered_ops() and "bmm.default" not in gems.registered_ops()
    finally:
        gems.disable()


@pytest.mark.parametrize(
    ("plain", "tailored", "forced", "line"),
    [
        ([8, 8, 8], [7.9] * 3, [7.9] * 3, "gems.enable()"),
        ([8, 8, 8], [9, 9, 9], [6, 6, 6], 'gems.enable(force=True, random="torch")'),
        ([8, 8, 8], [6, 6, 6], [5, 5, 7], TAILORED),
        ([12, 12, 12], [9.9] * 3, [7, 7, 11], None),
        ([9], [9], [9], None),
        ([8], [7], [7], "gems.enable()"),
    ],
)
def test_a_side_that_changes_more_must_clearly_win(compare, plain, tailored, forced, line):
    runs = {"stock": [10] * len(plain), "plain": plain, "tailored": tailored, "forced": forced}
    out = compare("--json", "--repeats", len(plain), **runs).out
    assert json.loads(out)["advice"]["enable"] == line


def test_noise_is_seldom_taken_for_a_gain():
    generator, advised = random.Random(0), Counter()
    for _ in range(1000):
        sides = sides_for(None, None, None)
        for side in sides.all():
            side.timings = [Timing(generator.gauss(10, 0.3), 0) for _ in range(3)]
        advised[advice.best(sides).name] += 1
    assert advised["stock"] > 950


def test_a_busy_machine_is_not_held_against_gems(compare):
    out = compare(stock=[40, 16, 380], plain=[14, 17, 18], tailored=[25, 13, 18], forced=[24, 79, 12]).out
    assert "machine busy" in out and "No answer" in out and "Leave gems off" not in out


def test_a_gain_on_a_busy_machine_is_not_stated_as_a_fact(compare):
    out = compare(stock=[42, 27, 30], plain=[14, 19, 15], tailored=[11] * 3, forced=[19, 10, 12]).out
    assert "Unsure" in out and "gems makes" not in out and out.endswith(f"    {TAILORED}\n")


def test_a_side_that_served_nothing_cannot_win(compare):
    out = compare(warm_up=lambda *_: observation("stock"), stock=[10] * 3, plain=[5] * 3, forced=[5] * 3).out
    assert "served no call" in out and "Leave gems off" in out and "noise" not in out


def test_ops_with_other_counts_of_calls_are_not_compared():
    sides = sides_for(None, ["sorting"], "fast")
    for side in sides.all():
        side.observation = observation(side.name)
    sides.forced.ops["addmm"].calls = 200
    assert advice.tailor(sides).arguments == {"unused": ["sorting", "_softmax", "bmm"], "random": "fast"}


def test_a_side_that_fails_is_reported_and_never_advised(compare):
    crash = Failure("exited with status 3", "the last words")
    status, out, _ = compare(stock=[10] * 3, plain=[8] * 3, tailored=[8] * 3, forced=[1, crash])
    assert status == 1 and out.endswith("    gems.enable()\n")
    assert re.search("status 3 under gems.enable.force=True.*\n    the last words", out)


def test_a_script_that_works_only_once(compare):
    crash = Failure("exited with status 1", "FileExistsError")
    status, out, error = compare(stock=[crash])
    assert (status, out) == (1, "") and "can be run again" in error
    found = json.loads(compare("--json", stock=[crash]).out)
    assert found["advice"] is None and found["sides"]["stock"]["failure"]["output"] == "FileExistsError"


def test_totals_are_compared_even_if_ops_cannot_be_watched(compare):
    def warm_up(side, watch):
        return Failure("exited with status 1", "") if watch is Watch.OPS else Observation(1, False)

    status, out, _ = compare(warm_up=warm_up, stock=[10] * 3, plain=[8] * 3, forced=[8] * 3)
    assert status == 0 and "Times by op are missing" in out and out.endswith("    gems.enable()\n")
