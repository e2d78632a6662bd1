import json
import random
import runpy
from pathlib import Path

import pytest
import torch

import gems
from gems.backends import tiles, tuned
from gems.backends.selection import selected_backend
from gems.dispatch.entry import forget_plans
from gems.tools.tune import workloads
from gems.tools.tune.rig import Lookup, Parameter, Rig
from gems.tools.tune.search import Search, kind_of
from gems.tools.tune.user_kernels import autotuner_of
from gems.userfiles import FileError

EXAMPLE = Path(__file__).parents[2] / "examples" / "tune_kernel.py"
FRAGILE = """
import triton
import triton.language as tl

@triton.jit
def double(x_ptr, out_ptr, BLOCK_A: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_C: tl.constexpr):
    tl.static_assert(BLOCK_A == 1)
    offsets = tl.arange(0, 64)
    factor = 2.0 if BLOCK_B == 1 else 3.0
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets) * factor + (0.0 if BLOCK_C == 1 else float("nan")))

def inputs(make, size):
    return [make(size)]

def run(x):
    out = x.new_empty(x.shape)
    double[(1,)](x, out, BLOCK_A=1, BLOCK_B=1, BLOCK_C=1)
    return out
"""
# The output is right only if the heuristic and the hook see the tiles of the launch.
DECORATED = """
import gems
import triton
import triton.language as tl

searched = []

def second_is_fastest(launch, quantiles):
    searched.append(launch)
    return [abs(len(searched) - 2)] * 3

def hook(given):
    given["block_ptr"].fill_(given["BK"])

def prune(configs, given, **_):
    return [each for each in configs if each.kwargs["BK"] < given["n"]]

autotune = triton.autotune(
    [triton.Config({{"BK": size, "FIXED": 3}}, pre_hook=hook) for size in {sizes}],
    key=["n"],
    prune_configs_by={{"early_config_prune": prune}},
    do_bench=second_is_fastest,
)
heuristics = triton.heuristics({{"TWICE": lambda given: 2 * given.get("BK", 0)}})

{decorators}
@triton.jit
def double(x_ptr, out_ptr, block_ptr, n, BK: tl.constexpr, FIXED: tl.constexpr, TWICE: tl.constexpr):
    i = tl.program_id(0) * BK + tl.arange(0, 256)
    factor = tl.load(block_ptr) / BK + (TWICE == 0 or TWICE == 2 * BK)
    inside = (i < n) & (tl.arange(0, 256) < BK)
    tl.store(out_ptr + i, tl.load(x_ptr + i, inside) * factor, inside)

def inputs(make, size):
    return [make(size)]

def run(x):
    out = x.new_empty(x.shape)
    double[lambda tiles: [triton.cdiv(len(x), tiles["BK"])]](x, out, x.new_zeros(1), len(x))
    return out

def reference(x):
    return 2 * x
"""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, own_rules):
    monkeypatch.setenv("GEMS_TUNING_TABLE", str(tmp_path / "tuning.json"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "tuning.json"
    forget_plans()


@pytest.fixture
def fastest_at(monkeypatch):
    """Replaces the clock, and nothing else: time grows with the distance from the given tiles."""

    def set_clock(**best):
        def seconds(configuration):
            ratios = [value / best.get(name, value) for (_, name), value in configuration.items()]
            return 1e-3 * sum(max(ratio, 1 / ratio) for ratio in ratios)

        monkeypatch.setattr(Rig, "race", lambda _, *configurations: list(map(seconds, configurations)))

    return set_clock


def tiles_used(call):
    used = []
    tiles.adjusters.append(lambda backend, table, facts, chosen: used.append(dict(chosen)) or chosen)
    forget_plans()
    try:
        with gems.use_gems(force=True):
            call()
    finally:
        tiles.adjusters.pop()
    return used[-1]


def test_later_launches_of_the_bucket_use_the_winner(cli, fastest_at, table):
    bias = torch.randn(100, device=gems.device())

    def block_for(rows):
        return tiles_used(bias.expand(rows, -1).contiguous)["BLOCK"]

    shipped = block_for(128)
    fastest_at(BLOCK=shipped // 2)
    assert cli("tune", "broadcast", "--shape", "128x100", "--start", f"BLOCK={shipped // 8}").status == 0
    assert [block_for(rows) for rows in (128, 150, 300)] == [shipped // 2, shipped // 2, shipped]
    [entry] = json.loads(table.read_text())["entries"]
    assert entry["tiles"] == {"BLOCK": shipped // 2}
    note = Path("tuning-broadcast.md").read_text()
    assert note.count("**kept**") == 2 and "| baseline |" in note and "is limited by" in note


def test_a_kernel_in_a_file_is_tuned_and_later_uses_the_winner(cli, fastest_at):
    fastest_at(BLOCK_P=16, BLOCK_D=32)
    assert cli("tune", f"{EXAMPLE}:add_bias", "--shape", "40x50").status == 0
    later = workloads.find(f"{EXAMPLE}:add_bias")
    x, bias = torch.randn(33, 60, device=gems.device()), torch.randn(60, device=gems.device())
    assert tiles_used(lambda: later.call(x, bias))["BLOCK_D"] == 32
    assert torch.equal(later.call(x, bias), x + bias)


def write_decorated(*decorators, sizes=(16, 32)):
    lines = "\n".join(f"@{name}" for name in decorators)
    Path("decorated.py").write_text(DECORATED.format(decorators=lines, sizes=sizes))
    return "decorated.py:double"


@pytest.mark.parametrize(
    ("decorators", "fastest", "winner"),
    [(("autotune", "heuristics"), 128, 64), (("heuristics", "autotune"), 16, 16)],
)
def test_an_autotuned_kernel_is_tuned_and_later_searches_no_more(
    cli, fastest_at, decorators, fastest, winner
):
    fastest_at(BK=fastest)
    status, out, _ = cli("tune", write_decorated(*decorators), "--shape", "100")
    assert status == 0 and out.splitlines()[1].startswith("  BK 32 -> 64") and "FIXED" not in out
    assert ("BK 64 -> 128: rejected" in out) == (fastest == 128)

    write_decorated("gems.tunable", *decorators)
    later, x = runpy.run_path("decorated.py"), torch.randn(300, device=gems.device())
    assert torch.equal(later["run"](x[:70]), 2 * x[:70]) and not later["searched"]
    assert autotuner_of(later["double"]).best_config.kwargs == {"BK": winner, "FIXED": 3}
    assert torch.equal(later["run"](x), 2 * x) and later["searched"]


def test_stored_tiles_yield_to_the_kernels_pruning(cli, fastest_at):
    fastest_at(BK=96)
    target = write_decorated("autotune", "heuristics", sizes=(24, 48))
    assert cli("tune", target, "--shape", "100").status == 0
    x = torch.randn(70, device=gems.device())
    with pytest.warns(UserWarning, match="rules out {'BK': 96"):
        assert torch.equal(workloads.find(target).call(x), 2 * x)


def test_a_faster_config_that_cannot_be_stored_stays_in_use(cli, monkeypatch, table):
    monkeypatch.setattr(Rig, "race", lambda _, *each: [2.0 if tiles else 1.0 for tiles in each])
    status, out, _ = cli("tune", write_decorated("autotune", "heuristics", sizes=(16, 24)), "--shape", "30")
    assert status == 0 and "Nothing is stored" in out and "stored the winners" not in out
    assert not table.exists()


def test_heuristics_see_the_tuned_keywords(cli, fastest_at, table):
    fastest_at(BLOCK=32)
    path = Path(write_decorated("heuristics").partition(":")[0])
    text = path.read_text().replace("x.new_zeros(1), len(x)", "x, len(x), BK=16, FIXED=3")
    path.write_text(text.replace("tl.load(block_ptr) / BK", "1").replace("BK", "BLOCK"))
    assert cli("tune", f"{path}:double", "--shape", "100").status == 0
    assert [entry.tiles for entry in tuned.read(table)] == [{"BLOCK": 32}]


def test_tunable_below_another_decorator_is_refused(cli):
    status, _, error = cli(
        "tune", write_decorated("autotune", "heuristics", "gems.tunable"), "--shape", "100"
    )
    assert status == 2 and "above all other decorators" in error


def test_a_memory_limit_is_not_tuned():
    sort = workloads.Workload(lambda x: x.sort().values, lambda make, *shape: [make(*shape)])
    rig = Rig(sort, (2, 8), torch.float32, selected_backend())
    assert any("bytes" in lookup.in_use for lookup in rig.lookups)
    assert "bytes" not in [name for _, name in Search(rig, print).in_use]
    assert kind_of("chunk_bytes") == kind_of("bytes")


def test_what_is_wrong_or_does_not_compile_is_never_timed(cli, monkeypatch, table):
    timed = []
    monkeypatch.setattr(Rig, "race", lambda _, *each: timed.extend(each) or [1.0] * len(each))
    Path("fragile.py").write_text(FRAGILE)
    status, out, _ = cli("tune", "fragile.py:double", "--shape", "64", "--dry-run")
    assert status == 0 and not table.exists()
    assert "BLOCK_A 1 -> 2: rejected, failed" in out
    assert "BLOCK_B 1 -> 2: rejected, wrong: output 0 has a relative error" in out
    assert "BLOCK_C 1 -> 2: rejected, wrong: the output has NaN" in out
    assert {value for each in timed for (_, name), value in each.items() if "BLOCK" in name} == {1}


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_the_order_and_the_vendors_rules(device_type):
    class FlatRig:
        shipped = {"programs": 4, "num_warps": 8, "num_stages": 3, "BLOCK": 96, "DEFERRED": True}  # noqa: RUF012
        lookups = (Lookup("table", {}, shipped, shipped),)
        backend = type(selected_backend())("vendor", device_type, "", lambda: True, max_warps=16)

        def tiles_in_use(self):
            return {Parameter(0, name): value for name, value in self.shipped.items()}

        def objection(self, configuration):
            return None

        def race(self, *configurations):
            return [1.0] * len(configurations)

    search = Search(FlatRig(), lambda trial: None)
    search.climb(search.in_use)
    tried = {}
    for trial in search.trials:
        tried.setdefault(trial.parameter, []).append(trial.new)
    if device_type == "cpu":
        assert list(tried) == ["BLOCK", "programs"]
    else:
        assert list(tried) == ["BLOCK", "num_stages", "num_warps", "programs"]
        assert (tried["BLOCK"], tried["num_warps"]) == ([192, 384, 48], [16, 4, 2])


@pytest.mark.full
def test_mm_is_tuned_by_the_real_clock(cli):
    assert cli("tune", "mm", "--shape", "128x128x128").status == 0
    assert tuned.read(tuned.path())


def test_an_entry_is_for_one_device_and_the_tiles_that_it_replaces():
    backend = selected_backend()
    here = tuned.device_name(backend)
    tuned.store([tuned.Entry(here, "t", {"n": 64}, {"BLOCK": 8}, {"BLOCK": 32})])
    tuned.store([tuned.Entry("elsewhere", "t", {"n": 128}, {"BLOCK": 8}, {"BLOCK": 32})])
    asked = [(50, 8), (100, 8), (50, 16)]
    assert [tuned.adjust(backend, "t", {"n": n}, {"BLOCK": b})["BLOCK"] for n, b in asked] == [32, 8, 16]


def test_a_misspelt_table_warns_once(table):
    backend, facts = selected_backend(), {"layout": "flat", "itemsize": 4, "elements": 8}
    here = tuned.device_name(backend)
    names = [(here, "elementwize"), (here, "Matmul"), (here, "mine.py:double"), ("elsewhere", "theirs")]
    tuned.store(tuned.Entry(*each, {}, {"BLOCK": 8}, {"BLOCK": 32}) for each in names)
    with pytest.warns(UserWarning) as caught:
        for _ in range(2):
            tiles.look_up(backend, "elementwise", facts)
    assert [str(each.message) for each in caught] == [
        f"gems ignores an entry of {table}: unknown table 'elementwize'; did you mean 'elementwise'?"
    ]


def test_a_broken_table_warns_at_launch_and_is_never_overwritten(cli, table):
    table.write_text('{"format": "gems-tuning",\n "version": 1,,}')
    with pytest.warns(UserWarning, match="tuning.json:2"):
        assert tuned.adjust(selected_backend(), "t", {}, {"BLOCK": 8}) == {"BLOCK": 8}
    status, _, error = cli("tune", "add", "--shape", "8")
    assert status == 2 and "tuning.json:2" in error and table.read_text().endswith(",,}")


def test_damaged_entries_are_refused_or_harmless(table):
    tuned.store([tuned.Entry("device", "t", {"n": 64}, {"BLOCK": 8}, {"BLOCK": 32})])
    clean, generator, refused = table.read_text(), random.Random(0), 0
    for _ in range(300):
        document = json.loads(clean)
        entry = document["entries"][0]
        part = generator.choice([document, entry, entry["bucket"], entry["replaces"], entry["tiles"]])
        part[generator.choice([*part, "new"])] = generator.choice(
            [None, -1, 0, 24, 2**40, 1.5, "x", [1], {}, True]
        )
        table.write_text(json.dumps(document))
        try:
            entries = {entry.key: entry for entry in tuned.read(table)}
        except FileError:
            refused += 1
        else:
            assert all(entry.tiles in ({}, {"BLOCK": 32}) for entry in entries.values())
    assert refused > 150


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nonsense", "--shape", "8"], "cannot tune"),
        (["mm", "--shape", "8x8"], "must be m x k x n"),
        (["add", "--shape", "8", "--dtype", "float7"], "unknown dtype"),
        (["add", "--shape", "8", "--start", "BLOK=8"], "no parameter is named BLOK"),
        (["add", "--shape", "8", "--start", "BLOCK=100"], "halved or doubled"),
        (["add", "--shape", "9999999x9999999"], "fails before any tuning"),
        (["absent.py:kernel", "--shape", "8"], "no such file"),
        ([f"{EXAMPLE}:run", "--shape", "8"], "those in the file: add_bias"),
    ],
)
def test_bad_input(cli, words, message):
    status, _, error = cli("tune", *words)
    assert status == 2 and message in error
