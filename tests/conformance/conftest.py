from pathlib import Path


def pytest_collection_modifyitems(config, items):
    """Whoever picks ops does not want this directory's other tests."""
    if config.getoption("--ops") or config.getoption("--family"):
        others = {item for item in items if item.path.parent == Path(__file__).parent}
        others = {item for item in others if item.originalname != "test_overload"}
        config.hook.pytest_deselected(items=list(others))
        items[:] = [item for item in items if item not in others]
