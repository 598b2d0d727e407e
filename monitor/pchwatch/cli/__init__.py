"""The `pchwatch` command: its arguments, and what it prints."""

from pchwatch.util.subcommands import Program

_COMMANDS = {
    "check": "say whether each precompiled header (PCH) matches its inputs",
    "audit": "find and cure wrong objects, modules and PCHs, by compiling them again",
    "misses": "say why the cache did not hit, what that cost, and how to avoid it",
    "inspect": "show what a PCH recorded",
    "invalidate": "rebuild stale PCHs, overwrite the poisoned cache entries, and prove the cure",
    "watch": "watch build trees, export metrics, and repair if asked",
    "status": "show the present state and recent history",
    "run": "run a build step that heals itself",
    "doctor": "say how a tree is exposed to stale PCHs and wrong objects, and how to fix that",
    "triage": "say from a build log whether the change or the worker is at fault",
    "completion": "print a shell completion script",
}
_PROGRAM = Program(
    "pchwatch",
    __name__,
    _COMMANDS,
    "Find, prove and cure what a compiler cache got wrong.",
    "Exit status: 0 nothing wrong, 1 stale, wrong or exposed, 2 bad input, 3 not sure.",
)

make_parser = _PROGRAM.make_parser
main = _PROGRAM.main
