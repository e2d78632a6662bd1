"""`gems run --compare`: whether gems makes a script faster, and which `enable(...)` suits it.

sides.py     The ways to run the script, and what was measured of each.
worker.py    One run, inside its own process.
op_times.py  The time of each op within a run.
schedule.py  Starts the runs, in an order that is fair to every side.
advice.py    From measurements to a choice, with an eye on noise.
report.py    The text and the JSON.
"""
