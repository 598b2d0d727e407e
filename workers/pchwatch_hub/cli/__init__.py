"""The `pchwatch-hub` command."""

from collections.abc import Sequence

from pchwatch.util.subcommands import Program, Subcommand

_COMMANDS = {
    "Run the hub, which needs both of these and a Redis server:": {
        "serve": Subcommand(
            "serve the API, the console and /metrics", ("--listen 0.0.0.0:9418 --processes 2",)
        ),
        "worker": Subcommand(
            "run the Celery worker that judges reports", ("", "--buildbot-url URL")
        ),
    },
    "Look after it:": {
        "token": Subcommand(
            "add, list, revoke and export tokens",
            ("add linux-1 --role agent", "add team-a --role operator --worker linux-1"),
        ),
        "forget": Subcommand("drop all that is known of a retired worker", ("linux-9",)),
    },
    "Set up alerts:": {
        "export": Subcommand(
            "write the Prometheus rules or the Grafana files",
            ("prometheus --hub-url https://pchwatch.example.org", "grafana --out site"),
        ),
        "alertmanager": Subcommand(
            "write Alertmanager's routing from a file of owners",
            ("owners.yaml -o alertmanager.yml",),
        ),
    },
}
_EXTRA = {
    *("celery", "fastapi", "httptools", "jinja2", "kombu"),
    *("markupsafe", "redis", "starlette", "uvicorn", "yaml"),
}
_PROGRAM = Program("pchwatch-hub", __name__, _COMMANDS, "Collect what a fleet's agents report.")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _PROGRAM.main(argv)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        advice = "install pchwatch with its extra, as 'pchwatch[hub]'"
        return _PROGRAM.fail(f"needs {error.name}: {advice}")
