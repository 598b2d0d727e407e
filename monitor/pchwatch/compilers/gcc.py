"""GCC. Its PCH holds the size and MD5 of each input, but not which path had which.

A proof compares macros, since two compiles never give the same bytes.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

from pchwatch.compilers import gnu_arguments, gnu_flags, pch
from pchwatch.compilers.base import Comparison, Compiler, UnreadablePch
from pchwatch.formats import elf, gcc
from pchwatch.formats.gcc import GccPch
from pchwatch.model.command import CompileCommand
from pchwatch.model.evidence import DeepOutcome, DeepResult, Difference
from pchwatch.util.errors import FormatError, Inconclusive
from pchwatch.util.files import Snapshot, read_bytes
from pchwatch.util.text import without_bom

if TYPE_CHECKING:
    from pchwatch.compilers.sandbox import Sandbox

_EMBED = rb"(?m)^[ \t]*#[ \t]*embed\b.*"
_NAMES_A_PROFILE = (
    *("--coverage", "-coverage", "-ftest-coverage", "-fbranch-probabilities"),
    *("-fprofile-arcs", "-fprofile-generate", "-fprofile-use"),
)


class Gcc(Compiler[GccPch]):
    name = "gcc"
    syntax = gnu_flags
    flags_to_list_pch = ("-fpch-deps",)

    def read(self, stream: BinaryIO, size: int) -> GccPch:
        stream.seek(0)
        if stream.read(4) == gcc.UNFINISHED_MAGIC:
            raise UnreadablePch("GCC did not finish writing it", self)
        return gcc.read(stream, size)

    def recorded_inputs(
        self, records: GccPch, find_inputs: Callable[[], Sequence[str]]
    ) -> list[dict[str, Any]]:
        """An entry gets the path of the input that matches it now, if one does."""
        files = Snapshot()
        paths: dict[tuple[int, bytes], list[str]] = {}
        for name in filter(files.__getitem__, find_inputs()):
            for key in files.digest(name, _table_keys):
                paths.setdefault(key, []).append(name)
        inputs = []
        for size, md5, once_only in records.entries:
            names = paths.get((size, md5), [])
            match = names.pop(0) if len(names) > 1 else next(iter(names), None)
            row = {"path": match, "size": size, "mtime": None, "hash": md5.hex()}
            inputs.append(row | {"once_only": once_only})
        return inputs

    def inputs(
        self,
        records: GccPch,
        command: CompileCommand | None,
        directory: str,
        listed: Sequence[str],
        files: Snapshot,
    ) -> list[str]:
        # The build's own list is right even where the tree has moved since.
        paths = listed or [os.path.join(directory, name) for name in records.names]
        if not listed and not command and not all(files[path] for path in paths):
            raise FormatError(
                "its inputs cannot be found: it has no depfile, and they are not here"
            )
        return [path for path in dict.fromkeys(paths) if not path.endswith(".gch")]

    def compare(
        self, records: GccPch, inputs: list[str], command: CompileCommand | None, files: Snapshot
    ) -> Comparison:
        table = {(entry.size, entry.md5): entry for entry in records.entries}
        unclaimed = dict(table)
        unmatched, differences = [], []
        for path in inputs:
            if files[path] is None:
                differences.append(Difference(path, "missing", None, None))
                continue
            keys = [key for key in files.digest(path, _table_keys) if key in table]
            for key in keys:
                unclaimed.pop(key, None)
            if not keys:
                unmatched.append(path)
        # A changed file leaves its old entry behind. One that #embed read never had an entry.
        spare = unclaimed or len(records.entries) > len(inputs) - len(unmatched)
        changed = _not_embedded(unmatched, inputs, files) if spare else []
        recorded = next(iter(unclaimed))[1].hex() if len(unclaimed) == len(changed) == 1 else None
        for path in changed:
            actual = files.digest(path, _table_keys)[0][1].hex()
            differences.append(Difference(path, "hash", recorded, actual))
        if differences and command:
            _require_plain_reading(command.flat_arguments)
        unverified = max(0, len(unclaimed) - len(differences)) + len(unmatched) - len(changed)
        once_only = bool(changed) and any(entry.once_only for entry in unclaimed.values())
        return Comparison(inputs, "content", differences, unverified, once_only)

    def probes_found(
        self, sandbox: Sandbox, path: str, records: GccPch, askers: Mapping[str, str]
    ) -> Iterable[str]:
        """GCC lists no probe, so one counts if a macro of the header that asks has changed."""
        homes = {each.input for each in self.compare_afresh(sandbox, path, records).differences}
        return [found for found, asker in askers.items() if asker in homes]

    def refuses(self, sandbox: Sandbox, path: str) -> bool:
        """GCC itself checks the options, and each -D that the PCH had or would have noticed."""
        try:
            _macros_of(sandbox, "old", path)
        except Inconclusive:
            return True
        return False

    def identity(self, sandbox: Sandbox, records: GccPch) -> str | None:
        return str(pch.read_file(sandbox.precompile_nothing(records.language)).identity)

    def compare_afresh(self, sandbox: Sandbox, path: str, records: GccPch) -> DeepResult:
        fresh = os.path.join(sandbox.scratch, "fresh.gch")
        recompile = self.syntax.redirect(sandbox.command, fresh)
        try:
            recorded = _macros_of(sandbox, "served", path)
        except Inconclusive:
            now = None if sandbox.depends_on_path else self.identity(sandbox, records)
            if now in (None, records.identity):
                raise
            change = Difference(sandbox.compiler, "compiler", records.identity, now)
            return DeepResult("differs", differences=(change,))
        actual = sandbox.macros(self.syntax.preprocess(sandbox.command, "-dM"))
        names = {name for name, _ in recorded.items() ^ actual.items()}
        if names:
            # A second opinion, reached in the same way as the served PCH's macros were.
            sandbox.must_run(recompile)
            again = _macros_of(sandbox, "again", fresh)
            names = {name for name in names if again.get(name) == actual.get(name)}
        unlisted = () if sandbox.is_known_stale else self._unlisted_changes(sandbox, records)
        sandbox.inputs = [*sandbox.inputs, *(str(each.input) for each in unlisted)]
        differences = sandbox.macro_differences(names, recorded, actual) + unlisted
        is_proven = sandbox.is_known_stale or unlisted
        if not is_proven and any(each.input is None for each in differences):
            raise Inconclusive("it was built with macros that its command does not show")
        outcome: DeepOutcome = "differs" if differences else "same"
        return DeepResult(outcome, None, bool(names), differences)

    def rejection(self, sandbox: Sandbox, pch: str, consumer: CompileCommand) -> str | None:
        source, use = _source_that_uses(sandbox, "probe", pch), ("-fsyntax-only", "-Winvalid-pch")
        theirs, own = (self.syntax.probe(c, source, *use) for c in (consumer, sandbox.command))
        return sandbox.refusal(theirs, own)

    def rejection_is_error(self, command: CompileCommand | None) -> bool:
        given = set(command.flat_arguments if command else ())
        if "-Wno-error=invalid-pch" in given:
            return False
        return "-Werror=invalid-pch" in given or {"-Werror", "-Winvalid-pch"} <= given

    def reads_old_pch(self, command: CompileCommand, pch: str) -> bool:
        """CMake has the PCH's own command `-include` its header."""
        return gnu_flags.is_forced_in(command, pch)

    def flags_to_keep_names(self, sandbox: Sandbox, output: str, directory: str) -> list[str]:
        """Counters are written to, and profiles read from, a file named after the output."""
        arguments = sandbox.command.flat_arguments
        if not any(each.startswith(_NAMES_A_PROFILE) for each in arguments):
            return []
        named = gnu_arguments.value_of(arguments, "-o", "--output") or os.path.basename(output)
        place, name = os.path.split(os.path.splitext(named)[0])
        suffix = os.path.splitext(gnu_arguments.sources(arguments)[-1])[1]
        return [
            *("-dumpdir", os.path.join(place, ""), "-dumpbase", name + suffix),
            *("-dumpbase-ext", suffix, f"-fprofile-note={directory}/notes.gcno"),
            *["-gno-split-dwarf"] * ("-gsplit-dwarf" in arguments),
        ]

    def lowering(self, compiled: bytes) -> Sequence[str]:
        flags = ("-w", "-r", "-nostdlib", "-flinker-output=nolto-rel", "-flto-partition=none")
        return flags if b"\0.gnu.lto_.decls" in compiled else ()

    def module_content(self, path: str) -> object:
        return elf.read(read_bytes(path), lambda name: name != b".gnu.c++.README")

    def _unlisted_changes(self, sandbox: Sandbox, records: GccPch) -> tuple[Difference, ...]:
        """Files that a compile reads now, but that neither the build lists nor the table holds."""
        table, files = {(each.size, each.md5) for each in records.entries}, Snapshot()
        listed = set(map(os.path.realpath, sandbox.inputs))
        read = (path for path in sandbox.files_read(self.syntax) if path not in listed)
        changed = [path for path in read if table.isdisjoint(files.digest(path, _table_keys))]
        if changed and not sandbox.command.is_observed:
            raise Inconclusive(f"its command, which may not be the build's, reads {changed[0]}")
        return tuple(Difference(path, "hash", None, None) for path in changed)


COMPILER = Gcc()


def _table_keys(data: bytes) -> list[tuple[int, bytes]]:
    """GCC may have recorded a file with or without its byte order mark."""
    forms = {len(form): form for form in (data, without_bom(data))}
    return [
        (size, hashlib.md5(form, usedforsecurity=False).digest()) for size, form in forms.items()
    ]


def _not_embedded(unmatched: list[str], inputs: list[str], files: Snapshot) -> list[str]:
    if not unmatched:
        return []
    texts = (read_bytes(path) for path in inputs if files[path])
    embeds = b"".join(b"".join(re.findall(_EMBED, text)) for text in texts if b"embed" in text)
    return [path for path in unmatched if os.fsencode(os.path.basename(path)) not in embeds]


def _require_plain_reading(arguments: Sequence[str]) -> None:
    if apart := [each for each in arguments if re.match(r"-?-save-temps|-no-integrated-cpp", each)]:
        raise FormatError(f"with {apart[0]}, GCC records the preprocessed text and not its inputs")
    charsets = [each for each in arguments if each.startswith("-finput-charset=")]
    if charsets and "utf" not in charsets[-1].lower():
        raise FormatError(f"GCC may have recorded its inputs as converted by {charsets[-1]}")


def _source_that_uses(sandbox: Sandbox, name: str, path: str) -> str:
    # There is no such header, so GCC fails if it refuses the PCH instead of falling back.
    os.symlink(path, os.path.join(sandbox.scratch, f"{name}.h.gch"))
    return sandbox.write(name, f'#include "{name}.h"\n')


def _macros_of(sandbox: Sandbox, name: str, path: str) -> dict[str, str]:
    """Raises Inconclusive if GCC refuses the PCH under the command's options."""
    source, flags = _source_that_uses(sandbox, name, path), ("-fpch-preprocess", "-w", "-E", "-dM")
    return sandbox.macros(gnu_flags.probe(sandbox.command, source, *flags))
