"""Rounding to a grid of integers and back, for quantisation-aware training."""
