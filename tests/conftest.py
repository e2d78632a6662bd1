"""`--mode quick` runs the tests marked quick, `--mode full` adds those marked full."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--mode", choices=("quick", "default", "full"), default="default", help="how much to run")


def pytest_configure(config):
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
