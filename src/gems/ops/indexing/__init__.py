"""Ops that read or write through an index or a mask."""
