"""The first release's commands, run from its source in the history."""

import subprocess
import sys
from pathlib import Path

COMMIT = "aea7c13"


def install(directory):
    """False: this checkout's history lacks it."""
    archiving = ["git", "-C", Path(__file__).parents[2], "archive", COMMIT, "monitor", "workers"]
    archive = subprocess.run(archiving, capture_output=True)
    if archive.returncode:
        return False
    directory.mkdir()
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    for name in ("pchwatch", "pchwatch-hub"):
        (directory / name).write_text(
            f"#!{sys.executable}\nimport sys\n"
            f"sys.path[:1] = {[str(directory / 'monitor'), str(directory / 'workers')]}\n"
            f"import pchwatch.clinic\nfrom {name.replace('-', '_')}.cli import main\n"
            "sys.exit(main())\n"
        )
        (directory / name).chmod(0o755)
    return True
