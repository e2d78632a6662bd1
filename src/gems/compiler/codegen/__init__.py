"""From scheduled IR to the text of an LLVM module."""
