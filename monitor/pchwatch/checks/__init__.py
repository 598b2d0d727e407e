"""Look at a tree's artefacts, and gather the evidence. Nothing here writes to a tree or a cache.

For a PCH, `collect` holds its own records against the files, and `deep` compiles it afresh. An
object has no records, so `screen` looks for signs of trouble, `audit` chooses the order, and
`proof` compiles it afresh. `sameness` compares two objects, and `causes` explains a difference. The
verdict is left to `model.verdict`.
"""
