"""Seconds for a first call: with an empty kernel cache, then in another process with that cache."""

from ..case import PerDevice, Startup
from . import models, textbook

KERNEL, STEP = PerDevice(0.2, None), PerDevice(None, 30.0)

CASES = [
    Startup("compile_softmax", textbook.SOFTMAX, KERNEL),
    Startup("compile_matmul", textbook.MATMUL, KERNEL),
    Startup("first_demo", models.DEMO, STEP, warm_at_most=PerDevice(3.0, None)),
    *(Startup(f"first_{model.name}", model, STEP) for model in models.CASES if model is not models.DEMO),
]
