"""Helpers for use inside kernels: blocks, combiners, polynomials and the portable libdevice.

It plans nothing, and imports only `meta` and `interop`.
"""
