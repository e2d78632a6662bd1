import pytest


@pytest.fixture(autouse=True)
def _without_tuning(monkeypatch):
    monkeypatch.setenv("GEMS_AUTOTUNE", "first")
