"""The screen: which objects and modules may be wrong, told without compiling any.

A cache trusts the list of files that a compile read. An object's surroundings are what bears on it
beyond that list: headers that a search would find now, embedded files, modules, and the compiler.
An object is flagged if they show a sign of trouble, or differ from those of its last proof.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import cache

from pchwatch.builds.base import Unit
from pchwatch.checks import sameness
from pchwatch.checks.search import Candidate, Contest, Search, SearchPath
from pchwatch.checks.set_ups import SetUp, SetUps
from pchwatch.checks.signs import Receipts, Signs, gone_by
from pchwatch.formats import includes, verbose
from pchwatch.model.receipt import Vouching
from pchwatch.model.record import Proof
from pchwatch.system.paths import is_system
from pchwatch.util.files import Snapshot, Stamp, hash_file, hash_words, read_bytes

_BATCH = 1000  # lists of inputs that are held at a time


class Screen:
    def __init__(
        self,
        set_ups: SetUps,
        proofs: Mapping[str, Proof],
        files: Snapshot,
        receipts: Receipts | None,
    ) -> None:
        self.set_ups = set_ups
        self._receipts = receipts
        self.files = files
        self._units = set_ups.units
        self._vouched = {path: e for path, e in proofs.items() if e.outcome == "vouched"}
        self._proofs = {path: e for path, e in proofs.items() if path not in self._vouched}
        self._search = Search(files)
        self._resolvers: dict[str, _Resolver] = {}
        self._scanned: set[str] = set()
        self._embedding: dict[str, list[str]] = {}
        self._assembling: set[str] = set()
        self._gone: set[str] = set()
        self._aliases: dict[str, str] = {}  # the real paths of those that are symbolic links
        self._changed_at = cache(self._ctime_of)
        self.hash = cache(_hash)

    @property
    def files_read(self) -> Set[str]:
        return self._scanned

    @property
    def directories_searched(self) -> Set[str]:
        return self._search.searched.keys()

    def screen(self, units: Sequence[Unit]) -> Iterator[Signs]:
        """A unit that the build's own compiler has made comes with a new proof as `standing`."""
        left: dict[str, Vouching] = {}
        for unit in units:
            signs = self._by_receipts(unit)
            if signs.standing:
                yield signs
            else:
                left[unit.output] = signs.vouching
        for each in self._by_signs([unit for unit in units if unit.output in left]):
            each = each._replace(vouching=left[each.unit.output])
            if each.contradicts_its_receipts(self.files):
                each = each._replace(is_flagged=True, is_contradicted=True)
            yield each

    def _by_receipts(self, unit: Unit) -> Signs:
        """Only a proof ends an incident, and a new compile needs no receipt."""
        signs = Signs(unit, self.set_ups.of(unit), earlier=self._proofs.get(unit.output))
        built, made, earlier = self.files[unit.output], self._units.made(unit.output), signs.earlier
        if not (self._receipts and signs.set_up and built):
            return signs
        last = earlier or self._vouched.get(unit.output)
        is_known = last and last.version == built.version
        is_new = made and made.results.get(unit.output, "hit") != "hit" and not is_known
        if is_new or (earlier and earlier.outcome in ("wrong", "mended")):
            return signs
        modules = signs.set_up.modules_of(unit)
        if modules.made and not self.files[modules.made]:
            return signs
        signs = signs._replace(modules=modules)
        if is_known and last and not earlier and self._receipts.still_vouch(signs, last.hash):
            return signs._replace(standing=last, earlier=last)
        vouching = self._receipts.vouch(signs)
        proof = Proof("vouched", time.time(), built.version, vouching.output, "")
        return signs._replace(vouching=vouching, standing=proof if vouching.is_verified else None)

    def _by_signs(self, units: Sequence[Unit]) -> Iterator[Signs]:
        batch: list[tuple[Unit, SetUp, list[str]]] = []
        for unit, listed in self._units.listed(units) if units else ():
            if (set_up := self.set_ups.of(unit)) is None:
                yield Signs(unit, earlier=self._proofs.get(unit.output))
                continue
            batch.append((unit, set_up, list(map(self._resolver(set_up).__getitem__, listed))))
            if len(batch) == _BATCH:
                yield from self._weigh(batch)
                batch = []
        yield from self._weigh(batch)

    def forget(self, *paths: str) -> None:
        """These have been written anew."""
        for path in paths:
            self.files.pop(path, None)
        self.hash.cache_clear()

    def again(self, signs: Signs, listed: Sequence[str]) -> Signs:
        """One unit after a repair, which has given it this list of inputs."""
        self.forget(*signs.artefacts, *signs.modules.imported)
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
        if not signs.modules.made and (absent := set_up.modules_of(unit).made):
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
        modules = set_up.modules_of(unit)
        if modules.made and not self.files[modules.made]:
            modules = modules._replace(made=None)
        imported = modules.imported if modules.imported and set_up.overlooks_modules else ()
        watched = tuple(dict.fromkeys((*(e.found for e in candidates), *embedded, *imported)))
        assembles = tuple(sorted(self._assembling & read))
        earlier = self._proofs.get(unit.output)
        gone = sorted(self._gone & read) if set_up.tools.cache else ()
        lost = tuple(each for each in gone if gone_by(each, self.files) < built.mtime_ns)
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
                inputs = (*read.difference(lost), *modules.imported, *self._later_pchs(signs))
                if max(map(self._changed_at, inputs)) <= earlier.at * 1e9:
                    return signs._replace(standing=earlier)
                return signs._replace(is_flagged=has_sign)
            is_telling = has_changed or (has_sign and earlier.outcome != "unknown")
            if is_telling and (is_same_file or earlier.hash == self.hash(unit.output)):
                return signs._replace(is_flagged=has_changed)
        return signs._replace(is_flagged=has_sign or self._has_other_compiler(set_up, unit))

    def _later_pchs(self, signs: Signs) -> list[str]:
        """Those that have changed since the step that made it. That step's order is its own."""
        made = self._units.made(signs.unit.output)
        pchs = signs.set_up.pchs if signs.set_up else ()
        return [each for each in pchs if not made or self._changed_at(each) > made.last_ns]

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
        return is_seen and not set_up.uses_a_cache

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

    def _omits_a_pch(self, set_up: SetUp) -> bool:
        """Where no receipt could spare the next build this proof, it would cost every hit."""
        can_vouch = set_up.pchs and self._receipts and self._receipts.can_vouch(set_up)
        return bool(can_vouch) and set_up.overlooks_a_pch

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
