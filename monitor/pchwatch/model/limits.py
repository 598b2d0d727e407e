"""How much the agent watches, and how much it and the hub remember."""

# Each watched directory costs a thread. The rescan covers the rest.
MAX_FRONTIER = 32  # in no tree yet, for each watched directory
MAX_INPUT_DIRECTORIES = 24  # for each tree

MAX_PAST_TREES = 50  # of one worker: healthy trees that are gone, or that `run` reported
MAX_FAILURES = 20  # open incidents of one tree's objects and modules. The last takes all the rest
MAX_NAMED = 500  # of the files of one such incident
