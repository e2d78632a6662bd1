from pathlib import Path

import pytest

RELEASES = sorted(path for path in Path(__file__).with_name("released").iterdir() if path.is_dir())


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of each released version in turn."""
    return request.param
