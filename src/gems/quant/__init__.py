"""`gems.quantize`: layers whose weights have eight or four bits, their packed format, and their files.

This package may import `fused` and those below it.
"""
