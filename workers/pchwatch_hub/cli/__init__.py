"""The `pchwatch-hub` command."""

from collections.abc import Sequence

from pchwatch.util.subcommands import Program

_COMMANDS = {
    "serve": "serve the API, the pages and /metrics",
    "worker": "run the Celery worker that judges reports",
    "token": "add, list, revoke and export tokens",
    "forget": "drop all that is known of a retired worker",
    "alertmanager": "generate Alertmanager routing from an owners file",
    "export": "write the Prometheus rules or the Grafana files",
}
_EXTRA = {
    *("celery", "fastapi", "httptools", "jinja2", "kombu"),
    *("markupsafe", "redis", "starlette", "uvicorn", "yaml"),
}
_PROGRAM = Program("pchwatch-hub", __name__, _COMMANDS, "A fleet's pchwatch hub.")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _PROGRAM.main(argv)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        advice = "install pchwatch with its extra, as 'pchwatch[hub]'"
        return _PROGRAM.fail(f"needs {error.name}: {advice}")
