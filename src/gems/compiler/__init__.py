"""The Triton back end for CPUs: TTIR -> typed IR -> passes -> loop nests -> LLVM -> native code.

It knows no op and no kernel, and imports only `runtime`. docs/compiler.md follows one kernel through every
stage.
"""
