"""Keep what a release wrote, for test_compatibility.py. Fixtures that exist are never remade.

python -m tests.release.make_fixtures COMMIT BIN

BIN is the `bin` directory of a virtual environment that holds that commit with its hub extra.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from tests.release.session import Installation, exercise

# Its name is part of every path in the fixtures.
WORKSPACE = Path("/tmp/pchwatch-release")


def main(commit, programs):
    programs = Path(programs).absolute()
    target = Path(__file__).resolve().with_name(commit)
    if target.exists() or WORKSPACE.exists():
        sys.exit(f"{target if target.exists() else WORKSPACE} exists already")
    # The build record keeps these, and a fixture must hold nothing of the machine that made it.
    os.environ.update(PATH="/usr/bin:/bin", HOME=str(WORKSPACE))
    WORKSPACE.mkdir()
    os.chdir(WORKSPACE)
    try:
        with Installation(programs, WORKSPACE) as installation:
            public, stored, shown = exercise(installation)
    finally:
        shutil.rmtree(WORKSPACE)
    (target / "spool").mkdir(parents=True)
    for name, text in stored["spool"].items():
        (target / "spool" / name).write_text(text)
    (target / "ledger.sql").write_text(stored["ledger"])
    (target / "redis.jsonl").write_text("".join(json.dumps(c) + "\n" for c in stored["redis"]))
    for name, parts in {"public": public, "shown": shown}.items():
        lines = (f"{json.dumps(key)}: {json.dumps(part)}" for key, part in parts.items())
        (target / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
