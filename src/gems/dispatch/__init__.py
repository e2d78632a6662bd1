"""The registry of ops, their entries in torch's dispatcher, fallbacks, switching and recording.

`ops` and `fused` declare themselves here, and are loaded by name. It imports `templates` and what is below.
"""
