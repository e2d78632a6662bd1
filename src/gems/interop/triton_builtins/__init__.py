"""Makes Triton builtins: functions in plain Python that run while a kernel is being compiled."""
