import contextlib
import json
import random
from dataclasses import replace

import pytest
import torch

from benchmarks import chart, cli, jobs, results
from benchmarks.results import Figure, Result, Run
from benchmarks.summary import summary
from gems.tools.timing import Times
from gems.userfiles import FileError, UserError

CPU = torch.device("cpu")
SHAPES = [("softmax", (128, 64)), (None, (8, 16, 32))]


def shapes_in(tmp_path, content):
    (tmp_path / "shapes.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return jobs.read_shapes(tmp_path / "shapes.txt")


def timed(name, ratio):
    times = {"gems": Times(1e-3 / ratio, 1e-4, 1e-5), "stock": Times(1e-3)}
    return Result(name, "pointwise", "4x4", "float32", ratio=ratio, spread=0.01, target=1.5, **times)


@pytest.mark.parametrize(
    "content",
    [
        "softmax 128x64\n8x16x32\n",
        "\ufeffSOFTMAX\t128X64\r\n\r\n# note\r\n8 x 16 x 32",
        "softmax,128,64,\n,,,\n8,16,32\n",
        '"softmax";"128";"64"\n(8, 16, 32)\n',
        "softmax: 128\N{MULTIPLICATION SIGN}64\n8 16 32\n".encode("utf-16"),
    ],
)
def test_spellings_of_a_shape_file(tmp_path, content):
    assert shapes_in(tmp_path, content) == SHAPES


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,024x768", "mixes separators"),
        ("1 200;768", "mixes separators"),
        ('softmax,"1,200",768', "mixes separators"),
        ("4,096", "not a shape"),
        ("0x4", "not a shape"),
        ("4x-4", "not a shape"),
        ("4.5x4", "not a shape"),
        ("4,,4", "not a shape"),
        ("softmax", "not a shape"),
        ("softmax,,4", "a size is missing"),
        ("sofmax 4x4", "try softmax"),
        ("1x" * 50_000 + "1", "more than 8"),
        ("1" + " " * 200_000 + "?", "not a shape"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(FileError, match=f"shapes.txt:2: .*{cause}"):
        shapes_in(tmp_path, f"4x4\n{line}\n")


def test_shapes_go_to_the_cases_that_take_them():
    chosen = jobs.select(CPU, "quick", ops=["softmax", "mm", "conv2d"], shapes=SHAPES)
    assert [(job.name, job.shape) for job in chosen] == [
        ("softmax", (128, 64)),
        ("softmax", (8, 16, 32)),
        ("mm", (8, 16, 32)),
    ]
    assert [job.name for job in jobs.select(CPU, "quick", shapes=SHAPES[:1])] == ["softmax"]
    assert [job.shape for job in jobs.select(CPU, "quick", ops=["add"], shapes=[(None, (9,))])] == [(9,)]
    with pytest.raises(UserError, match="no chosen case takes the shape 4x4"):
        jobs.select(CPU, "quick", ops=["mm"], shapes=[(None, (4, 4))])


def test_results_survive_a_file_and_compare(tmp_path, capsys):
    lost = Result("c", "pointwise", "4x4", "float32").failed("fallback", "why\x1b[2J")
    before = Run({"torch": "1"}, "", [timed("a", 2.0), timed("b", 1.0), timed("c", 1.0), timed("d", 1.0)])
    after = Run({"torch": "2"}, "", [timed("a", 1.0), timed("b", 1.01), lost])
    after.results[0].figures, after.results[0].others = [Figure("f", 1.0)], {"x": 1.0, "y": "wrong"}
    paths = [str(tmp_path / name) for name in "ab"]
    for run, path in zip((before, after), paths, strict=True):
        results.save(run, path)
        assert results.load(path) == run

    assert cli.main(["--compare", *paths]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == ["torch:", "1", "->", "2"]
    assert [line[4:] for line in lines[2:6]] == [
        ["2.00x", "1.00x", "-50%", "SLOWER"],
        ["1.00x", "1.01x", "+1%"],
        ["1.00x", "fallback"],
        ["1.00x", "absent"],
    ]
    assert cli.main(["--show", paths[1]]) == 0
    shown = capsys.readouterr().out
    assert "1.50 MISS" in shown and "FALLBACK" in shown and "\x1b" not in shown


def test_a_chart_shows_the_mode_and_each_peer_that_was_timed(tmp_path):
    others = {"compile": 1.2, "$\\peer$": 0.5, "openvino": "wrong"}
    run = results.Run({}, "", [replace(timed("a", 0.75), variant="plain", others=others), timed("b", 2.0)])
    chart.draw(run, str(path := tmp_path / "chart.svg"))
    drawn = path.read_text()
    assert all(text in drawn for text in ("enable()", "0.75x", "2.00x", "Inductor", "$\\peer$"))
    assert "openvino" not in drawn


def test_the_means_of_ops_keep_random_ops_and_modes_apart():
    rows = [timed(name, ratio) for name, ratio in zip("abc", (1.0, 2.0, 32.0), strict=True)]
    rows += [replace(row, family="random", ratio=10 * row.ratio) for row in rows]
    rows += [replace(row, variant="plain", ratio=row.ratio / 2) for row in rows[:3]]
    assert summary(rows).splitlines()[1:] == [
        "Ops other than random ones, force=True: geometric mean 4.00x, median 2.00x, of 3 served cases",
        "Ops other than random ones, enable(): geometric mean 2.00x, median 1.00x, of 3 served cases",
        "Random ops, force=True: geometric mean 40.00x, median 20.00x, of 3 served cases",
    ]


def test_the_headline_names_its_worst_model_and_those_left_out():
    a, b, c = (
        replace(timed(*each), family="headline", variant="plain")
        for each in zip("abc", (8.0, 0.5, 1.0), strict=True)
    )
    a.others, b.others = {"openvino": 3.0}, {"openvino": "wrong"}
    assert summary([a, b, c.failed("skipped", "needs peft")]).splitlines()[1:] == [
        "Headline models, enable(): 2 of 3 timed",
        "  gems: geometric mean 2.00x, median 4.25x, worst 0.50x (b)",
        "  openvino: geometric mean 3.00x, median 3.00x, worst 3.00x (a), on 1 of them, where gems has 8.00x",
        "  not in the means: c (skipped)",
    ]


def test_a_damaged_result_file_gives_a_message(tmp_path, capsys):
    path, generator = tmp_path / "run.json", random.Random(0)
    results.save(Run({}, "", [timed("a", 2.0)]), path)
    clean, statuses = path.read_text(), set()
    for _ in range(300):
        document = json.loads(clean)
        part = generator.choice([document, document["results"][0], document["results"][0]["gems"]])
        part[generator.choice(list(part))] = generator.choice([None, -1, 0, 1e999, "x", [], [1], {}, True])
        path.write_text(json.dumps(document))
        statuses |= {cli.main(["--show", str(path)]), cli.main(["--compare", str(path), str(path)])}
    assert statuses == {0, 2}
    assert "results[0].ratio must be a number" in capsys.readouterr().err


def test_noise_in_a_shape_file_gives_shapes_or_a_file_error(tmp_path):
    pieces = ["mm", "4", "0", "-", "99999999999999", "\N{SUPERSCRIPT TWO}", "\ufeff", *"x,;|:()#.\"' \t\r\n"]
    generator = random.Random(0)
    for _ in range(500):
        with contextlib.suppress(FileError):
            shapes = shapes_in(tmp_path, "4".join(generator.choices(pieces, k=generator.randrange(6))))
            assert all(size > 0 for _, shape in shapes for size in shape)
