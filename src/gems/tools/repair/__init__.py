"""Repairs a kernel in a loop with any command that reads a prompt and prints code."""
