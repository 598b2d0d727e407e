"""GCC's module mapper file: a line for each module, with its name and its compiled file."""

import os


def parse(data: bytes) -> dict[str, str]:
    """Paths are relative to the compile's directory."""
    lines = (line.strip().partition(" ") for line in os.fsdecode(data).split("\n"))
    paths = {name: path.strip() for name, _, path in lines if path and "\0" not in path}
    root = paths.pop("$root", "")
    return {name: os.path.join(root, path) for name, path in paths.items()}
