"""Exit statuses, and the errors that reach a user as one line."""

OK = 0
FOUND = 1
BAD_INPUT = 2
UNCERTAIN = 3

# The way out of every error that comes of having to guess.
RECORD_IT = "build once under `pchwatch run`, which records what the build runs"


class PchwatchError(Exception):
    """Bad usage or input. The message is one line and names the cause."""


class FormatError(PchwatchError):
    """A file is not in the format that its reader knows."""


class CannotRun(PchwatchError):
    """The command was not started, or gave no answer."""


class Inconclusive(Exception):
    """A fresh compile cannot tell whether an artefact is right."""


def describe(error: BaseException) -> str:
    """An error as words, without Python's `[Errno 13]`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def status_of_not_starting(error: OSError) -> int:
    """A shell's for a command that is not found, or that cannot be run."""
    return 127 if isinstance(error, FileNotFoundError) else 126
