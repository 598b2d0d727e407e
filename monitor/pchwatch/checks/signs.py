"""The screen: which objects and modules may be wrong, told without compiling any.

A cache trusts the list of files that a compile read. An object's surroundings are what bears on it
beyond that list: headers that a search would find now, embedded files, modules, and the compiler.
An object is flagged if they show a sign of trouble, or differ from those of its last proof.
"""

import os
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from functools import cache
from typing import Any, NamedTuple, Protocol

from pchwatch.builds import toolchain
from pchwatch.builds.base import Unit
from pchwatch.builds.units import Units
from pchwatch.caches import registry as caches
from pchwatch.caches.base import Usage
from pchwatch.checks import sameness
from pchwatch.checks.installed import Installed, installed
from pchwatch.checks.search import Candidate, Contest, Search, SearchPath
from pchwatch.compilers import registry as compilers
from pchwatch.compilers.base import Compiler
from pchwatch.formats import includes, verbose
from pchwatch.model.command import CompileCommand, Modules
from pchwatch.model.evidence import Evidence
from pchwatch.model.receipt import Vouching
from pchwatch.model.record import Proof
from pchwatch.system.paths import is_system
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import Snapshot, Stamp, hash_file, hash_words, read_bytes

_BATCH = 1000  # lists of inputs that are held at a time
_MAY_NAME_MODULES = ("@", "-fmodule", "-fprebuilt-module", "/clang:-fmodule")

Hasher = Callable[[str, Stamp], str]


class SetUp(NamedTuple):
    """What the units of one likeness share."""

    units: Units  # of their tree
    command: CompileCommand  # that of one of them
    compiler: Compiler[Any]
    tools: toolchain.Toolchain
    installed: Installed
    path: SearchPath
    pchs: tuple[str, ...]  # that they may use
    lists_system_headers: bool
    may_have_modules: bool


class Signs(NamedTuple):
    """What the screen has found of one unit."""

    unit: Unit
    set_up: SetUp | None = None  # None: its command cannot be read
    modules: Modules = Modules()
    candidates: tuple[Candidate, ...] = ()
    embedded: tuple[str, ...] = ()
    assembling: tuple[str, ...] = ()  # inputs that may have the assembler read a file
    watched: tuple[str, ...] = ()  # the files among its surroundings, but for the compiler's
    lost: tuple[str, ...] = ()  # listed inputs that were gone already when a cache served it
    is_flagged: bool = False
    standing: Proof | None = None  # for this very file, and nothing that it rests on has changed
    earlier: Proof | None = None  # the last for its path, whatever has changed since
    absent: str | None = None  # the module that a hit should have restored beside it
    is_untracked: bool = False  # its headers are newer, but its build does not know of them
    vouching: Vouching = Vouching()

    @property
    def artefacts(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.unit.output, self.modules.made))))

    @property
    def is_newly_compiled(self) -> bool:
        standing = self.standing
        return standing is not None and standing.outcome == "compiled" and standing != self.earlier

    def blank_evidence(self, root: str) -> list[Evidence]:
        return [
            Evidence(path, root, kind="module" if path == self.modules.made else "object")
            for path in self.artefacts
        ]


class Receipts(Protocol):
    def vouch(self, signs: Signs) -> Vouching: ...

    def still_vouch(self, signs: Signs, output: str) -> bool: ...

    def can_vouch(self, set_up: SetUp) -> bool:
        """Whether receipts travel with its cache."""


class Screen:
    def __init__(
        self,
        units: Units,
        proofs: Mapping[str, Proof],
        files: Snapshot,
        hash_of: Hasher,
        receipts: Receipts | None,
    ) -> None:
        self._receipts = receipts
        self._omits: dict[int, bool] = {}
        self.files = files
        self._units = units
        self._root = units.tree.root
        self._vouched = {path: e for path, e in proofs.items() if e.outcome == "vouched"}
        self._proofs = {path: e for path, e in proofs.items() if path not in self._vouched}
        self._hash_of = hash_of
        self._search = Search(files)
        self._set_ups: dict[Hashable, SetUp | None] = {}
        self._tools: dict[Hashable, tuple[toolchain.Toolchain, Installed]] = {}
        self._resolvers: dict[str, _Resolver] = {}
        self._scanned: set[str] = set()
        self._embedding: dict[str, list[str]] = {}
        self._assembling: set[str] = set()
        self._gone: set[str] = set()
        self._aliases: dict[str, str] = {}  # the real paths of those that are symbolic links
        self._changed_at = cache(self._ctime_of)
        self._overlooks: dict[Hashable, bool] = {}
        self.hash = cache(_hash)

    @property
    def files_read(self) -> Set[str]:
        return self._scanned

    @property
    def set_ups(self) -> list[SetUp]:
        return list(filter(None, self._set_ups.values()))

    def screen(self) -> Iterator[Signs]:
        """A unit that the build's own compiler has made comes with a new proof as `standing`."""
        left: dict[str, Vouching] = {}
        for unit in self._units.all:
            signs = self._by_receipts(unit)
            if signs.standing:
                yield signs
            else:
                left[unit.output] = signs.vouching
        for each in self._by_signs([unit for unit in self._units.all if unit.output in left]):
            each = each._replace(vouching=left[each.unit.output])
            yield each._replace(is_flagged=True) if self._contradicts_its_receipts(each) else each

    def _by_receipts(self, unit: Unit) -> Signs:
        """Only a proof ends an incident, and a new compile needs no receipt."""
        signs = Signs(unit, self._set_up(unit), earlier=self._proofs.get(unit.output))
        built, made, earlier = self.files[unit.output], self._units.made(unit.output), signs.earlier
        if not (self._receipts and signs.set_up and built):
            return signs
        last = earlier or self._vouched.get(unit.output)
        is_known = last and last.version == built.version
        is_new = made and made.results.get(unit.output, "hit") != "hit" and not is_known
        if is_new or (earlier and earlier.outcome in ("wrong", "mended")):
            return signs
        modules = self._modules(unit, signs.set_up)
        if modules.made and not self.files[modules.made]:
            return signs
        signs = signs._replace(modules=modules)
        if is_known and last and not earlier and self._receipts.still_vouch(signs, last.hash):
            return signs._replace(standing=last, earlier=last)
        vouching = self._receipts.vouch(signs)
        proof = Proof("vouched", time.time(), built.version, vouching.output, "")
        return signs._replace(vouching=vouching, standing=proof if vouching.is_verified else None)

    def _contradicts_its_receipts(self, signs: Signs) -> bool:
        """What changed after it was served is the build's business, unless it hides a header."""
        built, differences = self.files[signs.unit.output], signs.vouching.differences
        if not (signs.vouching.has_receipt and signs.set_up and built):
            return False
        times = []
        if signs.set_up.command.inherited is not None and not differences:
            times.append(0)
        for each in differences:
            path = str(each.input)
            at = self._gone_by(path) if each.field != "processor" else 0
            is_ours = each.field == "compiler" and signs.set_up.command.inherited is None
            is_news = each.field == "new" and not self._units.is_written_by_the_build(path)
            # When a file went cannot be told, since its directory may have changed again.
            if not is_ours and (at <= built.mtime_ns or is_news or each.field == "missing"):
                times.append(at)
        return any(signs.standing is None or at > signs.standing.at * 1e9 for at in times)

    def _by_signs(self, units: Sequence[Unit]) -> Iterator[Signs]:
        batch: list[tuple[Unit, SetUp, list[str]]] = []
        for unit, listed in self._units.listed(units) if units else ():
            if (set_up := self._set_up(unit)) is None:
                yield Signs(unit, earlier=self._proofs.get(unit.output))
                continue
            batch.append((unit, set_up, list(map(self._resolver(set_up).__getitem__, listed))))
            if len(batch) == _BATCH:
                yield from self._weigh(batch)
                batch = []
        yield from self._weigh(batch)

    def again(self, signs: Signs, listed: Sequence[str]) -> Signs:
        """One unit after a repair, which has given it this list of inputs."""
        for path in (*signs.artefacts, *signs.modules.imported):
            self.files.pop(path, None)
        self.hash.cache_clear()
        if (set_up := signs.set_up) is None or not self.files[signs.unit.output]:
            return signs
        paths = list(map(self._resolver(set_up).__getitem__, listed))
        return next(self._weigh([(signs.unit, set_up, paths)]))

    def after_failure(self, signs: Signs, since: float) -> Signs:
        """Flag a hit of a failed step if it is no object, or has come without its module."""
        unit, set_up = signs.unit, signs.set_up
        made = self._units.made(unit.output)
        if not (set_up and made) or made.first_ns / 1e9 < since or signs.standing:
            return signs
        if made.results.get(unit.output) != "hit":
            return signs
        if not signs.modules.made and (absent := self._modules(unit, set_up).made):
            return signs._replace(is_flagged=True, absent=absent)
        is_object = bool(signs.modules.made) or sameness.starts_as_an_object(unit.output)
        return signs._replace(is_flagged=signs.is_flagged or not is_object)

    def has_older_compiler(self, signs: Signs) -> bool:
        """Whether it names another version of its compiler, which was installed after it."""
        return bool(signs.set_up and self._has_other_compiler(signs.set_up, signs.unit))

    def surroundings(self, signs: Signs, unlisted: Sequence[str]) -> str:
        """The compiler's fingerprint, a space, and a hash of the rest."""
        paths = (*signs.watched, *unlisted)
        rest = hash_words(f"{each!a}={self.hash(each)}" for each in paths) if paths else ""
        return f"{signs.set_up.installed.fingerprint if signs.set_up else ''} {rest}"

    def _weigh(self, batch: list[tuple[Unit, SetUp, list[str]]]) -> Iterator[Signs]:
        groups: dict[SearchPath, list[tuple[Unit, SetUp, list[str]]]] = {}
        for each in batch:
            groups.setdefault(each[1].path, []).append(each)
        for path, members in groups.items():
            reached = {
                unit.output: self._search.reached_from(unit.source, path)
                for unit, _, listed in members
                if not listed
            }
            everything = {unit.source for unit, _, _ in members}.union(
                *(listed for _, _, listed in members), *reached.values()
            )
            self._scan(everything - self._scanned)
            by_asker: dict[str, list[Contest]] = {}
            for contest in self._search.contests(everything, path):
                by_asker.setdefault(contest.asker, []).append(contest)
            for unit, set_up, listed in members:
                read = reached.get(unit.output) or {unit.source, *listed}
                contests = [each for asker in by_asker.keys() & read for each in by_asker[asker]]
                read.update(map(self._aliases.__getitem__, self._aliases.keys() & read))
                yield self._weigh_one(unit, set_up, listed, read, contests)

    def _weigh_one(
        self, unit: Unit, set_up: SetUp, listed: list[str], read: set[str], contests: list[Contest]
    ) -> Signs:
        built = self.files[unit.output]
        assert built
        candidates = tuple(sorted(_candidates(contests, read, set_up, bool(listed)), key=str))
        embedded = self._embedded(read) if self._embedding else ()
        modules = self._modules(unit, set_up)
        if modules.made and not self.files[modules.made]:
            modules = modules._replace(made=None)
        imported = modules.imported if modules.imported and self._is_blind(set_up) else ()
        watched = tuple(dict.fromkeys((*(e.found for e in candidates), *embedded, *imported)))
        assembles = tuple(sorted(self._assembling & read))
        earlier = self._proofs.get(unit.output)
        gone = sorted(self._gone & read) if set_up.tools.cache else ()
        lost = tuple(each for each in gone if self._gone_by(each) < built.mtime_ns)
        signs = Signs(
            unit, set_up, modules, candidates, embedded, assembles, watched, lost, earlier=earlier
        )
        later = [
            each
            for each in (*watched, *modules.imported)
            if self._changed_at(each) > built.mtime_ns and not is_system(each)
        ]
        is_outrun = any(
            each in modules.imported or not self._units.is_written_by_the_build(each)
            for each in later
        )
        is_same_file = bool(earlier and earlier.version == built.version)
        outcome = earlier and earlier.outcome
        if outcome == "wrong" or (outcome == "mended" and not is_same_file):
            return signs._replace(is_flagged=True)  # only a proof ends its incident
        if self._has_untracked_change(unit, listed, built):
            return signs._replace(is_flagged=True, is_untracked=True)
        if not is_same_file and not is_outrun and not assembles and self._was_compiled(signs):
            at, surroundings = built.mtime_ns / 1e9, self.surroundings(signs, ())
            earlier = Proof("compiled", at, built.version, self.hash(unit.output), surroundings)
            is_same_file = True
        has_sign = bool(is_outrun or embedded or imported or assembles or lost or not built.size)
        has_sign = has_sign or _is_of_another_checkout(unit, listed) or self._omits_a_pch(set_up)
        has_sign = has_sign or any(
            bool(listed) and (each.hidden or not is_system(each.found)) for each in candidates
        )
        if earlier:
            has_changed = earlier.surroundings != self.surroundings(signs, earlier.unlisted)
            if is_same_file and not has_changed:
                inputs = (*read.difference(lost), *modules.imported, *set_up.pchs)
                if max(map(self._changed_at, inputs)) <= earlier.at * 1e9:
                    return signs._replace(standing=earlier)
                return signs._replace(is_flagged=has_sign)
            is_telling = has_changed or (has_sign and earlier.outcome != "unknown")
            if is_telling and (is_same_file or earlier.hash == self.hash(unit.output)):
                return signs._replace(is_flagged=has_changed)
        return signs._replace(is_flagged=has_sign or self._has_other_compiler(set_up, unit))

    def _has_untracked_change(self, unit: Unit, listed: list[str], built: Stamp) -> bool:
        """A cache that rewrites paths gives the depfile a target that make does not know."""
        if self._units.is_planned(unit):
            return False
        newer = {e for e in listed if (found := self.files[e]) and found.mtime_ns > built.mtime_ns}
        return bool(newer) and unit.source not in newer and self._units.has_lost_its_depfile(unit)

    def _was_compiled(self, signs: Signs) -> bool:
        made, set_up = self._units.made(signs.unit.output), signs.set_up
        if made is None or set_up is None:
            return False
        built = self.files[signs.unit.output]
        if built and max(map(self._changed_at, set_up.installed.files), default=0) > built.mtime_ns:
            return False
        if result := made.results.get(signs.unit.output):
            return result != "hit"
        is_seen = set_up.command.is_observed and made.origin.variables is not None
        return is_seen and set_up.tools.cache is None

    def _has_other_compiler(self, set_up: SetUp, unit: Unit) -> bool:
        """A compiler that is merely unpacked again, as in a new container, is the same."""
        built, now = self.files[unit.output], set_up.installed
        if not built or max(map(self._changed_at, now.files), default=0) <= built.mtime_ns:
            return False
        if now.is_script:
            return False  # it cannot be asked, and each checkout writes it anew
        try:
            signature = verbose.signature_of(read_bytes(unit.output))
        except OSError:
            return False
        return bool(now.version) and not verbose.is_signed_by(signature, now.version)

    def _set_up(self, unit: Unit) -> SetUp | None:
        made = self._units.made(unit.output)
        key = (unit.likeness, made and id(made.origin))
        if key not in self._set_ups:
            command = self._units.command(unit, is_rough=True)
            self._set_ups[key] = command and self._new_set_up(unit, command)
        return self._set_ups[key]

    def _new_set_up(self, unit: Unit, command: CompileCommand) -> SetUp:
        tree, syntax = self._units.tree, compilers.by_command(command).syntax
        key = (launch_of(command), *syntax.toolchain_probe(command))
        if key not in self._tools:
            found = toolchain.as_its_cache_runs(self._root, command)
            self._tools[key] = found, installed(self._root, command, found, self._hash_program)
        tools, now = self._tools[key]
        compiler = compilers.by_command(command, tools.compiler)
        pchs = tuple(tree.steps)
        if pchs and tree.lists_users:
            needed = set(map(tree.node, unit.step().declared))
            pchs = tuple(p for p, step in tree.steps.items() if {p, step.side_output} & needed)
        path = self._search.path_of(command, syntax, now.directories)
        lists_all = syntax.listing(command) != "user"
        has_modules = any(each.startswith(_MAY_NAME_MODULES) for each in command.arguments)
        return SetUp(self._units, command, compiler, tools, now, path, pchs, lists_all, has_modules)

    def _modules(self, unit: Unit, set_up: SetUp) -> Modules:
        if unit.output.endswith(".pcm") or set_up.may_have_modules:
            try:
                command = self._units.command(unit, is_rough=True)
                return set_up.compiler.syntax.modules(command) if command else Modules()
            except (PchwatchError, OSError):
                pass  # its proof says why
        return Modules()

    def _is_blind(self, set_up: SetUp) -> bool:
        """Whether the cache serves an importer again after its module has changed."""
        if set_up.tools.cache and searches_for_modules(set_up.command):
            return True
        key = (set_up.tools.cache, set_up.tools.cache_program)
        if key not in self._overlooks:
            cache = set_up.tools.open_cache(self._root, set_up.command)
            self._overlooks[key] = cache.overlooks_modules()
        return self._overlooks[key]

    def _omits_a_pch(self, set_up: SetUp) -> bool:
        """Where no receipt could spare the next build this proof, it would cost every hit."""
        if not (set_up.pchs and self._receipts and self._receipts.can_vouch(set_up)):
            return False
        if id(set_up) not in self._omits:
            self._omits[id(set_up)] = bool(overlooked_pchs(set_up, set_up.command))
        return self._omits[id(set_up)]

    def _scan(self, paths: Set[str]) -> None:
        self._scanned |= paths
        self._aliases |= {e: real for e in paths if (real := self._search.real(e)) != e}
        self._gone.update(each for each in paths if not self.files[each])
        for path in (each for each in paths - self._gone if not is_system(each)):
            text = read_bytes(path)
            self.files.note_content(path, text, includes.named_in)
            if names := includes.embedded_in(text):
                self._embedding[path] = names
            if includes.may_assemble_files(text):
                self._assembling.add(path)

    def _embedded(self, read: Set[str]) -> tuple[str, ...]:
        """Those of the listed files that #embed names."""
        names = (name for asker in self._embedding.keys() & read for name in self._embedding[asker])
        endings = tuple(f"/{os.path.basename(name)}" for name in names)
        return tuple(sorted(each for each in read if each.endswith(endings))) if endings else ()

    def _resolver(self, set_up: SetUp) -> "_Resolver":
        cwd = set_up.command.cwd
        if cwd not in self._resolvers:
            self._resolvers[cwd] = _Resolver(cwd, self._search.real)
        return self._resolvers[cwd]

    def _ctime_of(self, path: str) -> float:
        found = self.files[path]
        return found.ctime_ns if found else float("inf")

    def _gone_by(self, path: str) -> int:
        """When it last changed or was deleted. Deleting a file changes its directory."""
        while (found := self.files[path]) is None and path != "/":
            path = os.path.dirname(path)
        return found.ctime_ns if found else 0

    def _hash_program(self, path: str) -> str:
        """A compiler is large and seldom changes, so the ledger knows its hash."""
        found = self.files[path]
        return self._hash_of(path, found) if found and os.access(path, os.R_OK) else ""


def searches_for_modules(command: CompileCommand) -> bool:
    """No cache hashes a module that is found in this way."""
    return any(each.startswith("-fprebuilt-module-path") for each in command.flat_arguments)


def overlooked_pchs(set_up: SetUp, command: CompileCommand) -> list[str]:
    """Those that the cache leaves out of this command's key."""
    cache = set_up.tools.open_cache(set_up.units.tree.root, command)
    flags = set_up.compiler.flags_to_list_pch
    return [pch for pch in set_up.pchs if cache.key_omits(Usage(pch, lambda: [command], flags))]


def launch_of(command: CompileCommand) -> Hashable:
    """Equal for commands that reach the same compiler through the same cache."""
    variables = command.variables
    names = sorted({"PATH", *caches.kept_variables(variables)})
    is_relative = "/" in command.compiler and not os.path.isabs(command.compiler)
    return (
        *(command.compiler, is_relative and command.cwd, command.cache, *command.wrappers),
        *((name, variables.get(name)) for name in names),
        *command.cache_settings.items(),
    )


def _hash(path: str) -> str:
    try:
        return hash_file(path)
    except OSError:
        return ""


class _Resolver(dict[str, str]):
    """From a file as a compiler spelled it, to its path with the directory resolved."""

    def __init__(self, cwd: str, real: Callable[[str], str]) -> None:
        self._cwd, self._real = cwd, real

    def __missing__(self, name: str) -> str:
        directory, _, last = os.path.join(self._cwd, name).rpartition("/")
        self[name] = path = f"{self._real(directory or '/').rstrip('/')}/{last}"
        return path


def _candidates(
    contests: list[Contest], read: set[str], set_up: SetUp, is_listed: bool
) -> Iterator[Candidate]:
    for contest in contests:
        if not is_listed:  # nothing says what it read, so only a change can tell
            yield Candidate(contest.winner, next(iter(contest.losers), None), contest.asker)
        elif found := contest.candidate(read):
            yield found
        elif not set_up.lists_system_headers and contest.winner not in read:
            hidden = next(filter(is_system, contest.losers), None)
            if hidden and not is_system(contest.winner):
                yield Candidate(contest.winner, hidden, contest.asker)


def _is_of_another_checkout(unit: Unit, listed: list[str]) -> bool:
    """A compiler lists its source first."""
    if not listed or listed[0] == unit.source:
        return False
    is_namesake = os.path.basename(listed[0]) == os.path.basename(unit.source)
    return is_namesake and os.path.realpath(listed[0]) != os.path.realpath(unit.source)
