"""Ops for which a CPU needs a kernel of its own, and not just other tiles."""
