"""Ops that make, copy and rearrange tensors."""
