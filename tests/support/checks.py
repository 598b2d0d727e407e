"""Short ways to ask `pchwatch check`, and to prove that it wrote nothing."""

from tests.support.processes import pchwatch_json

EXIT_STATUS = {"fresh": 0, "pending": 0, "stale": 1, "suspect": 3, "unknown": 3}


def check(*args, **options):
    """The report on the only PCH. The exit status must agree with its verdict."""
    status, output = pchwatch_json("check", *args, **options)
    (report,) = output["pchs"]
    assert status == EXIT_STATUS[report["verdict"]], report
    return report


def outcome(report):
    return report["verdict"], report["cause"], report["impact"]


def named(report):
    return {each["input"] for each in report["mismatches"]}


def fingerprint(directory):
    found = {path: path.lstat() for path in [directory, *directory.rglob("*")]}
    return {path: (each.st_size, each.st_mtime_ns, each.st_ino) for path, each in found.items()}
