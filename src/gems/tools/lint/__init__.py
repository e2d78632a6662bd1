"""Finds mistakes in Triton kernels without running them. What counts as a mistake is in rules.toml."""
