"""Look at a tree's artefacts, and gather the evidence. Nothing here writes to a tree or a cache.

Each look ends in an `Observation`. For a PCH, `pch_records` holds its own records against the
files, and `history` adds what earlier looks found. An object has no records, so `screen` looks for
its `signs`. `audit` chooses what to prove and in which order, and `proof` compiles any kind afresh.
`sameness` compares two objects, and `causes` explains a difference. The verdict is left to
`model.verdict`.
"""
