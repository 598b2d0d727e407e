"""Why compiles missed the cache.

When a build ends, `given` notes what each compile depended on, and `earlier` finds the entry of the
ledger's to compare it with. `differences` says what differs, and `explanation` chooses one cause.
`accounting` drives those and keeps the result. `totals` adds the compiles that no log tells of, and
`against` explains a stored build again.
"""
