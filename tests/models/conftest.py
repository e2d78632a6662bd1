import pytest
import torch


@pytest.fixture(autouse=True)
def _convolutions_in_fp32():
    """By default cuDNN rounds fp32 to TF32, and two such runs agree only loosely."""
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        yield
