"""What the commands do, apart from reading arguments and printing.

`session` examines and repairs PCHs and keeps the ledger, and `auditing` does so for a whole tree.
`invalidation` drives the first for `invalidate`. `run` runs a build step, and asks `after_build`
what to do next. That has `healing` and `object_healing` cure what is wrong, and `summary` and
`markdown` say what was found.
"""
