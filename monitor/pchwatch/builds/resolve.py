"""A step's compile command in full, even where that takes running make or a shell."""

import shlex

from pchwatch.builds.base import Graph, Step, Tree
from pchwatch.builds.shell import CompileCommand, parse
from pchwatch.system.process import run_for_tree


def consumers_of(graph: Graph, root: str, pch: str) -> list[CompileCommand]:
    commands = (parse(text, root) for text in graph.consumers.get(pch, ()))
    return [each for each in commands if each and "-c" in each.arguments]


def resolved_command(tree: Tree, step: Step) -> CompileCommand | None:
    text = tree.ask_command(step)
    command = parse(text, tree.root) if text else None
    if command is None or not command.needs_shell:
        return command
    start, end = command.span
    printed = run_for_tree(
        tree.root, ["/bin/sh", "-c", f"printf '%s\\0' {command.text[start:end]}"], command.cwd
    )
    words = printed.stdout.split("\0")[:-1]
    expanded = f"{command.text[:start]}env {shlex.join(words)}{command.text[end:]}"
    return parse(expanded, tree.root) if words and not printed.status else None
