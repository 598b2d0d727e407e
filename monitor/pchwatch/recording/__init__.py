"""Observe a build step. Nothing here judges or repairs.

`step` gives the step the variables with which a cache logs each call, and `call_logs` reads those
logs as they appear. `trees` decides which trees the step built. `unlogged` and `coverage` count the
compiles that no log or no audit covers.
"""
