"""Overloads that only torch's CUDA build has."""

from . import batch_norm, rms_norm  # noqa: F401
