import pytest
import torch

from .op_table import PAGE, TORCH, render


@pytest.mark.quick
@pytest.mark.skipif(not torch.__version__.startswith(f"{TORCH}."), reason=f"the page is for torch {TORCH}")
def test_the_op_table_is_current():
    if PAGE.read_text() != render():
        pytest.fail("docs/ops.md is out of date: run python -m tests.conformance.op_table", pytrace=False)
