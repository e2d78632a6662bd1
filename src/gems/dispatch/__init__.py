"""Registers gems' operators in torch's dispatcher, and counts what they serve."""
