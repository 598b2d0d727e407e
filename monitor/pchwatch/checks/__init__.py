"""Look at a tree's artefacts, and gather the evidence. Nothing here writes to a tree or a cache."""
