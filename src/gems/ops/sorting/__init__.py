"""Sorting, and what builds on it: selection, searching, distinct values."""
