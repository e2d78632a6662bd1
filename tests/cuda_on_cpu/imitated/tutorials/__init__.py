"""Kernels and host code in the style of each of Triton's tutorials. They know nothing of gems."""
