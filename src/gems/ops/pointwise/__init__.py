"""Ops whose every element depends only on the same element of their operands."""
