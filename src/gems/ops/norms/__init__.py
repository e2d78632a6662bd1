"""Ops that rescale elements by statistics of their row, group or channel."""
