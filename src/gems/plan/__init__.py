"""Plans: what serves every call of one signature, how a planner builds one, and what runs it.

It knows no op, and imports `backends` and the packages below that.
"""
