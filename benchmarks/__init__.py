"""gems beside stock torch. `python -m benchmarks --help` lists the options."""
