"""Whether the build has made again what rested on a wrong artefact, in this step or a later one."""

from collections.abc import Callable, Collection, Iterable

from pchwatch.builds.base import Tree
from pchwatch.builds.recorded import objects_since
from pchwatch.checks.linked import Linked
from pchwatch.checks.observation import Observation
from pchwatch.recording.step import RecordedStep
from pchwatch.repair.unmade import leave_note, unmade_in
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.util.files import hash_words


class Remaking:
    """It lasts for all runs of one step."""

    def __init__(self, step: RecordedStep, tell: Callable[[str], None]) -> None:
        self.expected: dict[str, Tree] = {}  # the trees in which the next run has work
        self._step_id = hash_words(map(ascii, (step.directory, *step.command)))
        self._tell = tell
        self._missed: dict[str, Tree] = {}  # cured trees that no later run has built
        self._linked: list[tuple[str, Linked]] = []  # with the root of the tree that was cured

    def before_cure(self, step: RecordedStep, tree: Tree, wrong: Collection[Observation]) -> None:
        """A generated tree knows what to link again. Of another, we note what it has linked."""
        if wrong and not tree.lists_users:
            pchs = [each.path for each in wrong if each.is_pch]
            objects = [each.path for each in wrong if not each.is_pch]
            self._linked.append((tree.root, Linked({tree.root, *step.roots}, pchs, objects)))

    def note_lost(self, step: RecordedStep, root: str) -> None:
        """The step has deleted a wrong file there, and may have linked it first."""
        if all(root != each for each, _ in self._linked):
            self._linked.append((root, Linked([root], gone_since_ns=step.started_ns)))

    def after_run(self, step: RecordedStep) -> list[str]:
        """A line for each thing that this run should have made again, and has not."""
        due, self.expected = self._missed | self.expected, {}
        self._missed = {root: tree for root, tree in due.items() if not step.worked_in(root)}
        # A further run, for another reason, does not excuse those that are left.
        left = {each: groups for each in self._linked if (groups := each[1].not_remade())}
        self._linked = list(left)
        files = sorted({groups[0][0] for groups in left.values()})
        return [
            f"the repeated command did not build {root} again; it may only work once"
            for root in sorted(self._missed)
        ] or [f"the repeated command did not make {path} again" for path in files]

    def left_by_earlier_steps(self, built: Collection[str], others: Iterable[str]) -> list[str]:
        """A line for each. In a tree that this step did not build, only its own note counts."""
        return [
            f"{min(note.groups[0])} has not been made again since an earlier step cured {root}; "
            "build it from clean"
            for root in sorted({*built, *others})
            if (note := unmade_in(root)) and (root in built or note.step == self._step_id)
        ]

    def leave_notes(self) -> None:
        """When the step is over, however it has ended."""
        groups = [(root, linked.not_remade()) for root, linked in self._linked]
        for root, tree in self._missed.items():
            if not any(each for cured, each in groups if cured == root):
                groups.append((root, [tree.signs_of_builds() or objects_since(root, 0)]))
        for root, each in groups:
            try:
                leave_note(root, self._step_id, each)
            except (PchwatchError, OSError) as error:
                self._tell(f"a later step will not know what is left to make: {describe(error)}")
