"""The native runner. `encoding` turns a plan into a `frame` of plain words, and `runner` runs that.

Importing any of these relies on libtorch's layouts: see dispatch/native/availability.py.
"""
