"""`python -m tests.stress.fuzz [SECONDS]`: run atheris on each parser for that long."""

import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pchwatch"]):
    from tests.formats.targets import TARGETS, feed


def fuzz(name, seconds):
    with tempfile.TemporaryDirectory() as corpus:
        (Path(corpus) / "sample").write_bytes(TARGETS[name][1])
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=512", "-max_len=4096"]
        atheris.Setup(
            [name, corpus, *limits, f"-artifact_prefix=crash-{name}-"],
            lambda data: feed(name, data),
        )
        atheris.Fuzz()


def main():
    seconds = sys.argv[1] if sys.argv[1:] else "60"
    if sys.argv[2:]:
        return fuzz(sys.argv[2], seconds)
    failed = False
    for name in TARGETS:  # libFuzzer ends its process, so each gets its own
        command = [sys.executable, "-m", "tests.stress.fuzz", seconds, name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        lines = (done.stdout + done.stderr).splitlines()
        print(f"{name}: " + "\n".join(lines[-40:] if done.returncode else lines[-1:]), flush=True)
        failed = failed or done.returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
