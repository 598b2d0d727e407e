"""Make a PCH where no build looks, and put it in place in one step.

Where the command's output cannot be moved, or the cache's key would change with it, the compile
writes to the PCH's own place, and the result is moved away from there at once.
"""

import contextlib
import os
import shutil
from collections.abc import Sequence

from pchwatch.builds import toolchain
from pchwatch.builds.base import BuildPlan, Step, Tree
from pchwatch.builds.shell import with_arguments
from pchwatch.checks.observation import Observation
from pchwatch.compilers import registry as compilers
from pchwatch.formats import depfile
from pchwatch.model.command import CompileCommand
from pchwatch.model.record import Origin
from pchwatch.repair.backup import Backup
from pchwatch.system import traces
from pchwatch.util.files import Snapshot, canonical, read_bytes, read_if_present


class Draft:
    def __init__(self, observation: Observation, command: CompileCommand, backup: Backup) -> None:
        self._step = step = observation.step
        self._home = f"{backup.drafts}/made"
        self.path = f"{self._home}/{traces.split(step.output)[1]}"
        self._depfile = f"{backup.drafts}/depfile"
        self._named_depfile: str | None = None  # where the command itself would write that
        self._cwd = "" if os.path.realpath(command.cwd) == observation.tree.root else command.cwd
        cache = toolchain.identify(command).open_cache(observation.tree.root, command)
        moved = None if cache.key_covers_output() else self._moved(command)
        self.command, self.is_in_place = moved or command, moved is None
        if self.is_in_place:
            self._depfile = step.depfile or step.consumed_depfile or self._depfile
        compiler = observation.compiler
        # A cache takes the old PCH for an input, and the compiler would build on it.
        self.needs_empty_place = bool(
            self.is_in_place
            or compiler is None
            or compiler.flags_to_list_pch
            or compiler.reads_old_pch(command, step.output)
        )

    def clear(self) -> None:
        shutil.rmtree(self._home, ignore_errors=True)
        os.makedirs(os.path.dirname(self.path))

    def fetch(self) -> bool:
        """After a compile. Says whether it has made a PCH."""
        for path, draft in self._places() if self.is_in_place else ():
            with contextlib.suppress(FileNotFoundError):
                os.replace(path, draft)
        return os.path.exists(self.path)

    def files_read(self) -> list[str]:
        """As its depfile lists them, if it has one. A relative path starts at the tree's root."""
        beside = f"{os.path.splitext(self.path)[0]}.d"
        rules = depfile.parse(read_if_present(self._depfile) or read_if_present(beside) or b"")
        return [os.path.join(self._cwd, name) for name in next(iter(rules.values()), [])]

    def as_tree(self, tree: Tree, command: CompileCommand | None) -> Tree:
        read = tree.absolute(self.files_read())
        return _DraftTree(tree, self._step._replace(output=self.path), command, read)

    def put_in_place(self) -> None:
        """The PCH goes last: from then on a build relies on the rest."""
        for path, draft in reversed(self._places()):
            if path != self._step.consumed_depfile and os.path.exists(draft):
                if draft == self._depfile or draft.endswith(".d"):
                    self._name_real_target(draft)
                shutil.move(draft, path)

    def _places(self) -> list[tuple[str, str]]:
        """Each real path with its draft, the PCH's first."""
        places = {self._step.output: self.path}
        if self._step.side_output and self.is_in_place:
            places[self._step.side_output] = f"{self._home}/.side-output"
        elif not self.is_in_place:
            made, directory = os.path.dirname(self.path), os.path.dirname(self._step.output)
            places |= {f"{directory}/{name}": f"{made}/{name}" for name in os.listdir(made)}
            places |= {self._named_depfile: self._depfile} if self._named_depfile else {}
        return list(places.items())

    def _name_real_target(self, draft: str) -> None:
        listing = read_bytes(draft).replace(os.fsencode(f"{self._detour()}/"), b"")
        with open(draft, "wb") as file:
            file.write(listing)

    def _detour(self) -> str:
        return os.path.relpath(self._home, traces.split(self._step.output)[0])

    def _moved(self, command: CompileCommand) -> CompileCommand | None:
        """The same command with its outputs among the drafts, if that changes nothing else."""
        start, end = command.span
        rest = command.text[:start] + command.text[end:]
        if not command.compiler or os.path.basename(self._step.output) in rest:
            return None

        def move_pch(spelled: str) -> str | None:
            directory, name = traces.split(spelled)
            new = os.path.join(directory, self._detour(), name)
            return new if canonical(os.path.join(command.cwd, new)) == self.path else None

        def move_depfile(spelled: str) -> str:
            self._named_depfile = canonical(os.path.join(command.cwd, spelled))
            return self._depfile

        changes = compilers.by_command(command).syntax.moved(command, move_pch, move_depfile)
        return with_arguments(command, changes) if changes else None


class _DraftTree(Tree):
    """A draft, so that it can be judged as if it were in its place."""

    def __init__(
        self, tree: Tree, step: Step, command: CompileCommand | None, read: Sequence[str]
    ) -> None:
        super().__init__(tree.root)
        self.steps[step.output] = step
        self._command, self._read = command, read

    def command(
        self, step: Step, origin: Origin | None = None, may_run: bool = False
    ) -> CompileCommand | None:
        return self._command

    def plans(self, steps: Sequence[Step], files: Snapshot) -> dict[str, BuildPlan]:
        return {step.output: BuildPlan((), None, self._read) for step in steps}
