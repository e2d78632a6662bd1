"""Random kernels, run both compiled and as plain numpy. `python -m tests.compiler.fuzz --help`."""
