"""Why compiles missed the cache.

When a build ends, `given` notes what each compile depended on. `earlier` chooses the compile to
compare it with, among the ledger's entries and the receipts that `shelved` finds. `differences`
says what differs once `moves` has matched their paths, and `explanation` chooses one cause.
`accounting` drives those, and `keeping` stores what the next build reads through `past`. `options`
traces an option to its source, `store_uses` adds up the remote stores' work, `totals` adds the
compiles that no log tells of, and `against` explains a stored build again.
"""
