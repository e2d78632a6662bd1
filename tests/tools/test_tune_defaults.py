"""`gems tune --defaults`, and the rule that `gems tune OP` stores for a winner. No test reads a clock."""

import itertools
import random
from functools import partial

import pytest
import torch

import gems
from gems.backends.defaults import Facts, is_served, rules_for, user_files
from gems.backends.selection import selected_backend
from gems.tools.tune.defaults import command, sweep, winners
from gems.tools.tune.defaults.calls import Call, Sample, calls_of
from gems.tools.tune.defaults.draws import Draw
from gems.tools.tune.defaults.files import with_other_forms
from gems.tools.tune.defaults.probes import PROBES
from gems.userfiles import write_text

from ..support import DEVICE, make

BACKEND = selected_backend()
THREADS = 2 * BACKEND.is_cpu

pytestmark = pytest.mark.usefixtures("own_rules")


def made_up_samples(count=1500):
    """`neg` wins on large contiguous tensors and `exp` always. Each timing is off by up to a tenth."""
    chooser = random.Random(0)
    for _ in range(count):
        overload, layout = (
            chooser.choice(["neg.default", "exp.default"]),
            chooser.choice(["contiguous", "rows"]),
        )
        facts = Facts(
            torch.float32,
            int(10 ** chooser.uniform(1, 6)),
            chooser.randrange(1, 99),
            threads=THREADS,
            layout=layout,
        )
        wins = overload == "exp.default" or (facts.elements >= 5000 and layout == "contiguous")
        yield Sample(overload, facts, (1.4 if wins else 0.7) * chooser.uniform(0.9, 1.1), 1e-5)


@pytest.fixture
def measured(monkeypatch):
    """Replaces the sweep, and keeps the fitting and the storing."""
    monkeypatch.setattr(command, "compile_ahead", lambda *_: None)
    monkeypatch.setattr(command, "sweep", lambda *_: made_up_samples())


def handled(function, *arguments):
    with gems.use_gems(), gems.record() as calls:
        function(*arguments)
    return set(calls.handled)


@pytest.mark.quick
def test_plain_enable_obeys_what_was_measured(cli, measured, own_rules):
    outcome = cli("tune", "--defaults")
    assert (
        outcome.status == 0 and "pointwise" in outcome.out and str(user_files(BACKEND).sweep) in outcome.out
    )
    own_rules()
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert handled(torch.neg, make(4000)) == handled(torch.neg, make(100, 200)[:, :99]) == set()
        assert handled(torch.neg, make(6000)) == {"neg.default"}
        assert handled(torch.neg_, make(6000)) == {"neg_.default"}
        assert handled(torch.exp, make(20)) == {"exp.default"}
        assert handled(torch.exp, make(20, 20).T) == set()  # No such layout was measured.
    finally:
        torch.set_num_threads(threads)


@pytest.mark.quick
def test_what_was_not_measured_keeps_the_shipped_rules(cli, measured, own_rules):
    def answers():
        cases = [
            ("_softmax.default", "norms", torch.float32, THREADS),
            ("exp.default", "pointwise", torch.float64, THREADS),
        ]
        cases += [("exp.default", "pointwise", torch.float32, 999)] * BACKEND.is_cpu
        sizes = itertools.product((10, 10**6), cases)
        return [
            is_served(rules_for(BACKEND, *case[:2]), Facts(case[2], size, size, threads=case[3]))
            for size, case in sizes
        ]

    before = answers()
    cli("tune", "--defaults")
    own_rules()
    assert answers() == before


@pytest.mark.quick
def test_rare_heavy_losses_outweigh_small_gains():
    samples = [
        Sample("neg.default", Facts(torch.float32, 100), 0.3 if k % 10 == 0 else 1.1, 1e-5)
        for k in range(200)
    ]
    assert command.fit_samples(BACKEND, samples)["pointwise"].wins == []
    assert len(command.fit_samples(BACKEND, samples[1:10])["pointwise"].wins) == 1


@pytest.mark.quick
def test_other_places_for_the_result(cli, measured, tmp_path):
    assert cli("tune", "--defaults", "--dry-run").status == 0
    assert cli("tune", "--defaults", "--output", tmp_path / "new" / "mine.toml").status == 0
    assert "[[rule]]" in (tmp_path / "new" / "mine.toml").read_text()
    assert not user_files(BACKEND).sweep.exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    "words, message",
    [
        ([], "or give --defaults"),
        (["mm"], "its --shape"),
        (["mm", "--defaults"], "takes only --minutes"),
        (["mm", "--shape", "8x8x8", "--minutes", "1"], "go with --defaults"),
        (["--defaults", "--minutes", "0"], "above 0"),
        (["--defaults", "--minutes", "nan"], "above 0"),
        (["--defaults", "--output", "."], "cannot write"),
        (["--defaults", "--output", "/dev/null/rules.toml"], "cannot write"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(cli, monkeypatch, words, message):
    monkeypatch.delattr(command, "compile_ahead")
    outcome = cli("tune", *words)
    assert outcome.status == 2 and message in outcome.err


def test_a_real_sweep_that_is_too_short_leaves_the_stored_rules(cli):
    write_text(path := user_files(BACKEND).sweep, "# mine")
    threads = torch.get_num_threads()
    outcome = cli("tune", "--defaults", "--minutes", "0.01")
    assert outcome.status == 2 and "Nothing was stored" in outcome.err
    assert (path.read_text(), torch.get_num_threads(), gems.registered_ops()) == ("# mine", threads, [])


def small_calls(name, number):
    draw = Draw(f"test {number}", torch.float32, DEVICE, 1)
    draw.most_elements, draw.most_products = 1 << 14, 1 << 18
    return calls_of(partial(PROBES[name].program, draw), BACKEND, PROBES[name].ops)


@pytest.mark.parametrize("name", PROBES)
def test_each_probe_makes_calls_that_gems_serves(name):
    calls = [call for number in range(25) for call in small_calls(name, number)]
    assert [call.facts() for call in calls] == [
        call.facts() for number in range(25) for call in small_calls(name, number)
    ]
    call = next(call for call in calls if call.can_be_served())
    sample = call.measure(rounds=1)
    assert sample.overload == call.operator.name and sample.speedup > 0 < sample.seconds
    assert gems.registered_ops() == []


def test_only_the_second_side_of_a_timing_runs_in_gems(monkeypatch):
    def turn(call, device):
        with gems.record() as calls:
            call()
        return [1.0 if calls.handled else 3.0]

    monkeypatch.setattr(f"gems.tools.tune.defaults.calls._{'cpu' if BACKEND.is_cpu else 'gpu'}_turn", turn)
    [call] = calls_of(make(5).neg, BACKEND)
    assert call.measure()[2:] == (3.0, 3.0)


def test_the_sweep_goes_through_all_probes_in_its_first_round(monkeypatch):
    seen = []
    monkeypatch.setattr(sweep, "calls_of", lambda program, *_: seen.append(program.func.__name__) or [])
    assert list(sweep.sweep(BACKEND, seconds=1)) == [] and set(seen[: len(PROBES)]) == set(PROBES)


@pytest.mark.quick
def test_in_place_and_out_forms_share_a_rule():
    assert with_other_forms(BACKEND, ["add.Tensor"]) == ["add.Tensor", "add.out", "add_.Tensor"]


def test_an_op_that_tuning_made_a_winner_is_served_until_it_loses(cli, monkeypatch, own_rules, tmp_path):
    monkeypatch.setenv("GEMS_TUNING_TABLE", str(tmp_path / "tuning.json"))
    monkeypatch.setattr("gems.tools.tune.command.Search.climb", lambda self, start: start)
    write_text(user_files(BACKEND).sweep, "[[rule]]\nserve = false\nops = ['erfinv']")
    for speedup, expected in ((1.5, {"erfinv.default"}), (1.5, {"erfinv.default"}), (0.9, set())):
        monkeypatch.setattr(
            Call, "measure", lambda call, _, s=speedup: Sample(call.operator.name, call.facts(), s, 1)
        )
        outcome = cli("tune", "erfinv", "--shape", "30x100", "--note", tmp_path / "note.md")
        assert ("plain enable() serves it" in outcome.out) == bool(expected)
        assert len(winners.stored_winners(BACKEND)) == len(expected)
        own_rules()
        assert handled(torch.erfinv, make(29, 110)) == expected
        assert handled(torch.erfinv, make(300, 100)) == set()


@pytest.mark.quick
def test_a_broken_file_of_winners_is_reported_and_kept(cli):
    write_text(path := user_files(BACKEND).winners, "[[rule]]\nserve = 1")
    outcome = cli("tune", "neg", "--shape", "8")
    assert outcome.status == 2 and path.name in outcome.err and path.read_text().endswith("serve = 1")
