"""Kernels that many ops share: elementwise, reduction, scan, normalisation, gather, scatter and random.

An op gives one its formula. They import `plan`, `language` and `meta`. docs/adding-an-op.md shows their use.
"""
