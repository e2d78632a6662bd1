"""Vendors as data: descriptions, tile tables, default rules, launchers and a few overrides.

It imports `interop` and what is below. Overrides are the exception: they are ops.
"""
