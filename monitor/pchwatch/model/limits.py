"""How many directories the agent watches. Each costs a thread; the rescan covers the rest."""

MAX_FRONTIER = 32  # in no tree yet, for each watched directory
MAX_INPUT_DIRECTORIES = 24  # for each tree
