"""Ops that gems serves for this vendor alone."""
