"""The facts that rules ask for, the order of the files, and the rules that gems ships."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import gems
from gems.backends import defaults
from gems.backends.cpu import CPU
from gems.backends.defaults import Facts, is_served, rules_for, user_files
from gems.backends.nvidia import NVIDIA
from gems.backends.selection import selected_backend
from gems.dispatch import registry
from gems.dispatch.catalogue import operators_of
from gems.tools.tune.defaults.calls import calls_of
from gems.userfiles import write_text

from ..support import DEVICE, make

pytestmark = pytest.mark.quick

HEADS = make(2, 5, 3, 8).transpose(1, 2)
FACTS = {
    "linear": (
        lambda: F.linear(make(3, 8), make(6, 8), make(6)),
        {"m": 3, "k": 8, "n": 6, "products": 144, "layout": "nt", "row_alignment": 2},
    ),
    "bmm": (lambda: make(2, 4, 3).mT @ make(2, 4, 5), {"batch": 2, "rows": 6, "layout": "tn"}),
    "broadcast": (lambda: make(4, 6) + make(6), {"elements": 24, "rows": 4, "form": "broadcast"}),
    "mixed": (lambda: make(4, 6) * make(4, 6).half(), {"form": "mixed dtypes", "dtype": torch.float32}),
    "slice": (lambda: make(4, 9)[:, :6].neg(), {"layout": "rows", "row_length": 6}),
    "transpose": (lambda: make(4, 6).T.neg(), {"layout": "transposed"}),
    "where": (lambda: make(4).where(make(4) > 0, make(4)), {"dtype": torch.float32, "tensors": 3}),
    "gelu": (lambda: F.gelu(make(4), approximate="tanh"), {"form": "tanh"}),
    "pow": (lambda: make(4) ** 1.7, {"form": "any exponent"}),
    "conversion": (lambda: make(4).half(), {"form": "float32 to float16"}),
    "sum": (lambda: make(2, 5, 3).sum(1), {"axis_length": 5, "inner": 3, "rows": 6}),
    "topk": (lambda: make(9, 2).topk(4, 0), {"row_length": 9, "k": 4}),
    "embedding": (lambda: F.embedding(torch.ones(3, device=DEVICE).long(), make(50, 4)), {"rows": 3}),
    "depthwise": (
        lambda: F.conv2d(make(2, 4, 8, 8), make(4, 1, 3, 3), stride=2, groups=4),
        {"form": "depthwise 2d", "batch": 4, "m": 32, "k": 9, "n": 1, "window": 9, "stride": 2},
    ),
    "pooling": (
        lambda: F.avg_pool2d(make(2, 4, 6, 6).contiguous(memory_format=torch.channels_last), 3, 2),
        {"window": 9, "stride": 2, "axis_length": 4, "inner": 36, "layout": "channels_last"},
    ),
    "attention": (
        lambda: F.scaled_dot_product_attention(HEADS, HEADS, HEADS, is_causal=True),
        {"form": "causal", "batch": 6, "m": 5, "k": 8, "n": 5},
    ),
}


@pytest.mark.parametrize("name", FACTS)
def test_facts(name):
    program, expected = FACTS[name]
    facts = vars(calls_of(program, selected_backend())[-1].facts())
    assert {fact: facts[fact] for fact in expected} == expected


def store(path, *rules):
    write_text(path, "version = 2\n" + "".join(f"[[rule]]\nops = ['neg']\n{rule}\n" for rule in rules))


def served_lengths(*lengths):
    served = []
    with gems.use_gems():
        for length in lengths:
            x = make(length)
            with gems.record() as calls:
                x.neg()
            served += [length] * calls.handled["neg.default"]
    return served


def test_a_users_rules_go_first_and_winners_before_the_sweep(own_rules, either_entry):
    files = user_files(selected_backend())
    store(files.sweep, "when = { elements = [10, 20] }\nserve = true", "serve = false")
    store(files.winners, "when = { elements = 40, layout = ['rows', 'contiguous'] }\nserve = true")
    assert served_lengths(9, 10, 15, 20, 21, 40, 41, 12) == [10, 15, 20, 40, 12]


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only a CPU has threads")
def test_rules_follow_the_count_of_threads(own_rules, either_entry):
    store(user_files(CPU).sweep, "when = { threads = 1 }\nserve = true", "serve = false")
    threads, served = torch.get_num_threads(), []
    try:
        for count in (1, 2, 1):
            torch.set_num_threads(count)
            served.append(served_lengths(7))
    finally:
        torch.set_num_threads(threads)
    assert served == [[7], [], [7]]


@pytest.mark.parametrize("text", ["version = 3", "[[rule]]\nserve = 'yes'", "\0\1"])
def test_a_users_broken_file_is_ignored_with_a_warning(own_rules, text):
    expected = rules_for(CPU, "neg.default", "pointwise")
    write_text(path := user_files(CPU).sweep, text)
    own_rules()
    with pytest.warns(UserWarning, match=f"ignores your default rules: .*{path.name}"):
        assert rules_for(CPU, "neg.default", "pointwise") == expected


def test_a_file_applies_only_where_all_its_features_are(tmp_path):
    write_text(tmp_path / "rules/a.toml", "only_on = ['amd', 'wide']\n[[rule]]\nserve = true")
    write_text(tmp_path / "defaults.toml", "[[rule]]\nserve = false")
    for features, expected in (({"amd", "wide", "other"}, True), ({"amd"}, False)):
        backend = replace(CPU, tables=(tmp_path,), features=lambda features=features: frozenset(features))
        assert is_served(rules_for(backend, "neg.default", "pointwise"), Facts()) == expected


def test_an_x86_cpu_knows_its_maker():
    flags = Path("/proc/cpuinfo").read_text()
    assert ("amd" in CPU.features(), "intel" in CPU.features()) == ("AuthenticAMD" in flags, "Intel" in flags)


MACHINES = {
    "Zen 3": (CPU, "amd avx2"),
    "Zen 5": (CPU, "amd avx2 avx512 avx512bf16"),
    "Sapphire Rapids": (CPU, "intel avx2 avx512 avx512bf16 amx-bf16"),
    "Graviton": (CPU, "neon"),
    "H100": (NVIDIA, "sm_90"),
    "A100": (NVIDIA, "sm_80"),
}


def serves(machine, overload, **facts):
    backend, features = MACHINES[machine]
    facts = Facts(**{"dtype": torch.float32, "threads": 2 * backend.is_cpu, "row_alignment": 16} | facts)
    backend = replace(backend, device_type="cpu", features=lambda: frozenset(features.split()))
    return is_served(rules_for(backend, overload, operators_of(CPU)[overload].family), facts)


def product(m, k, n, **facts):
    sizes = {"batch": 1, "m": m, "k": k, "n": n, "rows": m, "products": m * k * n, "alignment": 16}
    return sizes | {"elements": max(m * k, k * n), "row_length": n, "tensors": 2, "layout": "nt"} | facts


@pytest.mark.parametrize("machine", MACHINES)
def test_every_machine_serves_a_large_softmax(machine):
    sizes = {"elements": 1 << 21, "row_length": 1024, "rows": 2048, "axis_length": 1024, "inner": 1}
    assert serves(machine, "_softmax.default", tensors=1, **sizes)


def test_products_depend_on_the_cpus_maker_and_features():
    machines = ["Zen 3", "Zen 5", "Sapphire Rapids"]
    half = product(256, 576, 1536, dtype=torch.bfloat16)
    assert [serves(each, "mm.default", **half) for each in machines] == [True, False, False]
    assert serves("Zen 5", "mm.default", **product(512, 768, 3072))


@pytest.mark.parametrize("machine", list(MACHINES)[:3])
@pytest.mark.parametrize("threads", [1, 2, 16])
@pytest.mark.parametrize("outputs", [1536, 49152])
def test_decoding_in_bf16_is_served(machine, threads, outputs):
    assert serves(machine, "mm.default", **product(1, 576, outputs, dtype=torch.bfloat16, threads=threads))


@pytest.mark.parametrize("machine", list(MACHINES)[:4])
def test_narrow_shapes_stay_with_torch(machine):
    for m, n in ((1, 3), (3, 8)):
        assert not serves(machine, "mm.default", **product(m, 500_000, n, layout="nn", row_alignment=1))
    cloud = {"elements": 3_840_000, "row_length": 3, "axis_length": 20_000, "inner": 3, "rows": 192}
    assert not serves(machine, "max.dim", tensors=1, row_alignment=1, **cloud)


@pytest.mark.parametrize("backend", [CPU, NVIDIA], ids=["cpu", "nvidia"])
def test_the_shipped_rules_name_real_ops(backend):
    """A name without a wildcard that matches nothing is a misspelling, or an op that was renamed."""
    operators_of(backend)
    # All that are declared, since a CPU build of torch has no kernel for cuDNN's overloads.
    names = {name.lower() for name in registry.operators | registry.overrides.get(backend.name, {})}
    if backend is NVIDIA and not torch.version.cuda:  # Its overrides are not declared in such a build.
        names.add(torch.ops.aten.cudnn_batch_norm.default.__name__)
    paths = [path for folder in backend.tables for path in Path(folder).glob("rules/*.toml")]
    assert paths
    for path in paths:
        document = defaults.read_table_file(path, defaults.VERSION)
        features = frozenset(document.get("only_on", []))
        rules = defaults.rules_in(path, document, replace(backend, features=lambda own=features: own))
        assert rules
        for rule in rules:
            assert rule.ops.names - set(rule.ops.patterns) <= names


def test_a_vendors_override_follows_the_rules_of_its_family():
    assert operators_of(CPU)["multinomial.default"].family == "random"
