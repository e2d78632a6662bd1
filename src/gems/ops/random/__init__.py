"""Random numbers. They follow torch's generators, but are not the ones that stock torch would draw.

So they are registered only under `random="fast"`, which `force=True` implies.
"""
