"""Capturing passes over samples that raise, so this shows that each kind of call still arrives."""

import pytest
import torch

from . import corpus
from .cases import cases_for, device_type


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("module", "native_layer_norm.default"),
        ("module", "convolution_backward.default"),
        ("optimiser", "addcdiv_.default"),
        ("optimiser", "_foreach_addcdiv_.ScalarList"),
    ],
)
def test_an_overload_gets_cases(kind, name):
    cases = cases_for(name, "default", [torch.float32, torch.bfloat16])
    assert {case.dtype for case in cases if case.kind == kind} == {torch.float32, torch.bfloat16}


def test_fused_steps_are_captured():
    assert corpus.captured_in_training("optimiser", "_fused_adamw_.default", device_type(), torch.float32)
