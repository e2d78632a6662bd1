import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.fixture
def plans(monkeypatch):
    """The text of each plan that is made, as `print_plan` shows it."""
    from gems.graph.compiled import CompiledGraph

    texts = []
    monkeypatch.setattr(CompiledGraph, "_print", lambda self, text: texts.append(text))
    return texts
