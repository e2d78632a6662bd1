"""Maxima and averages over windows."""
