"""A made-up vendor: a CPU without fp64, with tiles of its own. `ACME_PRESENT=1` stands for its device."""

import os
from dataclasses import replace
from pathlib import Path

import torch

from gems.plugin import CPU

ACME = replace(
    CPU,
    name="acme",
    is_present=lambda: os.environ.get("ACME_PRESENT") == "1",
    missing_dtypes=frozenset({torch.float64}),
    tables=(Path(__file__).parent, *CPU.tables),
)
