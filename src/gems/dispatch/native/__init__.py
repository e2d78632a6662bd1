"""The native entry: a kernel for torch's dispatcher that serves or declines a call without Python.

    kernel.py     A call, from its arguments to its results.        Native code.
    signature.py  The words that a plan is looked up by.            Native code, and its inverse in Python.
    tables.py     Where plans are kept.                             Native code.
    entry.py      Registers the kernel, and makes the plans that it asks for.
    allocator.py  Keeps large CPU tensors' pages for the next ones.  Native code.
    trial.py      Proves in a child process that all this fits the installed torch.

Only `availability` may be imported before that proof.
"""
