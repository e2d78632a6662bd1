"""`--mode quick` runs the tests marked quick, `--mode full` adds those marked full."""

import gc
import os
from collections import Counter
from pathlib import Path

import pytest

DTYPE_NAMES = ("float32", "bfloat16", "float16", "float64", "int64", "int32", "uint8", "bool")


def _names(text):
    return text.split(",")


def _dtype_names(text):
    if unknown := set(_names(text)) - set(DTYPE_NAMES):
        raise pytest.UsageError(f"--dtypes: {', '.join(unknown)} is not one of {', '.join(DTYPE_NAMES)}")
    return _names(text)


def pytest_addoption(parser):
    parser.addoption(
        "--mode", choices=("quick", "default", "full"), default="default", help="how much to run"
    )
    group = parser.getgroup("conformance")
    group.addoption("--ops", type=_names, default=[], help="overloads, or ops in all forms: add,mm.out")
    group.addoption("--family", type=_names, default=[], help="modules or packages of gems.ops")
    group.addoption("--dtypes", type=_dtype_names, default=[], help="such as float32,int64")
    group.addoption("--case", help="one case, by the id that a failure prints")
    group.addoption("--fallbacks", action="store_true", help="list the valid calls that gems left to stock")
    group.addoption(
        "--record-fallbacks",
        type=Path,
        metavar="LOG",
        help="append fallbacks to a file, instead of failing on new ones",
    )


def pytest_configure(config):
    # At Python's own threshold, walking torch's objects again and again takes a seventh of the suite's time.
    gc.set_threshold(50_000)
    os.environ.setdefault("GEMS_VERIFY_IR", "1")
    os.environ["GEMS_DEFAULTS_DIR"] = os.devnull  # The tests see none of the developer's own rules.
    config.addinivalue_line("markers", "quick: part of --mode=quick")
    config.addinivalue_line("markers", "full: runs only with --mode=full")


def pytest_collection_modifyitems(config, items):
    mode = config.getoption("--mode")

    def is_wanted(item):
        if mode == "quick":
            return item.get_closest_marker("quick") and not item.get_closest_marker("full")
        return mode == "full" or not item.get_closest_marker("full")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = [item for item in items if is_wanted(item)]


@pytest.fixture(scope="session")
def mode(request):
    return request.config.getoption("--mode")


@pytest.fixture(params=["native", "python"])
def either_entry(request, monkeypatch):
    """Runs a test through both of the entries that `enable` can register."""
    monkeypatch.setenv("GEMS_NATIVE", str(int(request.param == "native")))
    return request.param


@pytest.fixture
def plans_made(monkeypatch):
    """Forgets all plans, and from then on counts by overload how often a planner runs on real sizes."""
    from gems.dispatch import entry, failures
    from gems.dispatch.native import entry as native_entry

    def count(planning, *arguments):
        counts[planning.operator.name] += 1
        return failures.plan_or_warn(planning, *arguments)

    counts = Counter()
    entry.forget_plans()
    for module in (entry, native_entry):
        monkeypatch.setattr(module, "plan_or_warn", count)
    return counts


@pytest.fixture
def rules_that_serve_nothing(monkeypatch):
    """Plain `enable()` registers no op, whatever this machine's rules say."""
    from gems.backends.defaults import DefaultRule
    from gems.dispatch import choice

    monkeypatch.setattr(choice, "rules_for", lambda *_: [DefaultRule(serve=False)])
    monkeypatch.setattr(choice, "_why_never_served", choice._why_never_served.__wrapped__)


@pytest.fixture
def own_rules(monkeypatch, tmp_path):
    """An empty folder of the user's rules. Its value has gems read them again, as a new process would."""
    from gems.backends import defaults
    from gems.dispatch import choice, registration

    def read_again():
        defaults._user_rules.cache_clear()
        choice._why_never_served.cache_clear()
        for cached in (registration._planning, registration._python_entry, registration._native_entry):
            cached.cache_clear()

    monkeypatch.setenv("GEMS_DEFAULTS_DIR", str(tmp_path / "rules"))
    read_again()
    yield read_again
    read_again()


@pytest.fixture(autouse=True)
def _reproducible():
    import torch

    torch.default_generator.manual_seed(0)
    # By default cuDNN rounds fp32 to TF32, which is too coarse to compare anything with.
    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture
def allow_tf32_products():
    """A function that turns cuBLAS's flag on until the test ends. `monkeypatch` cannot restore that one."""
    import torch

    flags = torch.backends.cuda.matmul
    before = flags.fp32_precision
    yield lambda: setattr(flags, "fp32_precision", "tf32")
    flags.fp32_precision = before


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--fallbacks"):
        return
    terminalreporter.section("valid calls that fell back")
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        for key, line in getattr(report, "user_properties", ()):
            if key == "fallback":
                terminalreporter.line(line)
