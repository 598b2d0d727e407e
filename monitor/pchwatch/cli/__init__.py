"""The `pchwatch` command: its arguments, and what it prints."""

from pchwatch.util.subcommands import Program, Subcommand

_COMMANDS = {
    "In every build:": {
        "run": Subcommand(
            "run a build, heal what the cache got wrong, and record it",
            ("-- ninja -C build", "--strict --summary report.md -- make -j8"),
            elsewhere="run_unchecked",
        ),
        "watch": Subcommand(
            "watch build trees, export metrics, and repair if asked",
            ("~/worker --repair --metrics :9417", "~/worker --hub URL --token-file FILE"),
        ),
        "status": Subcommand("show what is known now, and recent history", ("", "--hub URL")),
    },
    "Is my cache wrong?": {
        "check": Subcommand(
            "compare each precompiled header (PCH) with its inputs", ("build", "build --deep")
        ),
        "audit": Subcommand(
            "find wrong objects and modules by compiling them again",
            ("build --all", "build --budget 60 --repair"),
        ),
        "invalidate": Subcommand(
            "rebuild stale PCHs, and replace them in the cache too",
            ("build", "build --all --dry-run", "--hub URL --incident 31012573016 --wait"),
        ),
        "doctor": Subcommand(
            "say which settings let the cache go wrong, and fix them",
            ("build", "build --fix --dry-run"),
        ),
        "inspect": Subcommand("show what a PCH recorded of its inputs", ("build/pch.h.gch",)),
    },
    "Why is it slow?": {
        "misses": Subcommand(
            "say why compiles missed the cache, and what that cost",
            ("", "--week", "--build 7 --against 5"),
        ),
    },
    "Whose fault was this red build?": {
        "triage": Subcommand(
            "say from a build log whether to blame the change or the cache",
            ("build.log", "--markdown build.log"),
            elsewhere="triage",
        ),
    },
    "In your shell:": {"completion": Subcommand("print a completion script", ("bash",))},
}
_PROGRAM = Program(
    "pchwatch",
    __name__,
    _COMMANDS,
    "Watch the health of a compiler cache. To begin, put `pchwatch run --` in front\n"
    "of your build:\n\n"
    "  pchwatch run -- ninja -C build\n"
    "  pchwatch misses",
    "The exit status is 0 if nothing is wrong, 1 if something is, 2 for bad input,\n"
    "and 3 if pchwatch cannot tell.",
)

make_parser = _PROGRAM.make_parser
main = _PROGRAM.main
