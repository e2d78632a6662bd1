"""Ops that make each output a weighted sum of a few inputs nearby."""
