from . import strategies


def pytest_configure(config):
    strategies.effort = 5 if config.getoption("--mode") == "full" else 1
