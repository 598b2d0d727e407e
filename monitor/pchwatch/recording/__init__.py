"""Observe a build step. Nothing here judges or repairs.

`step` gives the step the variables with which a cache logs each call, and `call_logs` reads those
logs as they appear. `holding` hands each call on while the build waits for it. `trees` decides
which trees the step built. `unlogged` and `coverage` count the compiles that no log or no audit
covers.
"""
