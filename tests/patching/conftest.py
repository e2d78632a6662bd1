import pytest

from .small_models import make_batch


@pytest.fixture
def batch():
    return make_batch()
