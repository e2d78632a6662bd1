"""Native code in the process: LLVM, shared libraries, threads, the disk cache and locks.

It knows no Triton and no op, and imports no other package of gems.
"""
