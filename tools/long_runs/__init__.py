"""The queue of runs that take hours. `python -m tools.long_runs --help` says how to use it."""
