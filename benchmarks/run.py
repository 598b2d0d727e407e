"""`run` on a healthy no-op build, beside ninja alone."""

from benchmarks.common import eleven_pchs, median_seconds, new_directory, report
from tests.support.processes import PCHWATCH


def main():
    ninja = ["ninja", "-C", eleven_pchs().out]
    run = [PCHWATCH, "run", "--state-dir", new_directory("state"), "--", *ninja]
    ours, bare = median_seconds([run], [ninja])
    report(
        "added to a no-op build of 11 PCHs", ours - bare, 0.2, " s", f"ninja alone: {bare:.3f} s"
    )
