"""Translates inline PTX of plain arithmetic into elementwise ops, by the definitions in NVIDIA's PTX ISA.

What is not in the tables, be it an instruction, a modifier or a type, is refused and never ignored.
"""
