"""Clang. Its PCH holds each input's path and size, and perhaps its mtime and a hash.

A proof compares the AST block alone. The other blocks hold what may rightly differ: the
colour of diagnostics, which a cache may switch on, and the output directory.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

from pchwatch.compilers import gnu_flags, pch
from pchwatch.compilers.base import Comparison, Compiler
from pchwatch.compilers.gnu_arguments import value_of
from pchwatch.compilers.syntax import Syntax
from pchwatch.formats import clang, depfile
from pchwatch.formats.clang import ClangPch
from pchwatch.formats.clang_hash import FUNCTIONS, function_of
from pchwatch.model.command import CompileCommand, Variables
from pchwatch.model.evidence import DeepResult, Difference, Strength
from pchwatch.model.findings import Finding, Project
from pchwatch.util.errors import FormatError, Inconclusive
from pchwatch.util.files import Snapshot, hash_file, read_bytes

if TYPE_CHECKING:
    from pchwatch.compilers.sandbox import Sandbox

_NO_TIMESTAMP = ["-Xclang", "-fno-pch-timestamp"]
_CALIBRATION_INPUTS = 8
_CANARY = "PCHWATCH_CANARY"
_COMPLAINT = r"warning: (?:'(\w+)' macro redefined|pchwatch (lacks|has) (\w+))"
_DUMP = r"(?ms)^MacroState \S+ (\w+).*?#define <macro>([^\n]*)"
_MAX_DUMPED = 50
_COVERAGE_FILE = r'"-coverage-data-file(?:" "|=)(?:[^"\\]|\\.)*"'


class Clang(Compiler[ClangPch]):
    name = "clang"
    syntax: Syntax = gnu_flags
    paths_recorded = True
    rejects_changed_inputs = True
    validation_flags: Sequence[str] = ("-fpch-validate-input-files-content",)
    gnu_mode: Sequence[str] = ()  # has the program take GCC's arguments

    def read(self, stream: BinaryIO, size: int) -> ClangPch:
        return clang.read(stream, size)

    def recorded_inputs(
        self, records: ClangPch, find_inputs: Callable[[], Sequence[str]]
    ) -> list[dict[str, Any]]:
        return [
            {
                "path": each.path,
                "size": each.size,
                "mtime": each.mtime or None,
                "hash": None if each.hash is None else f"{each.hash:016x}",
            }
            for each in records.inputs
        ]

    def inputs(
        self,
        records: ClangPch,
        command: CompileCommand | None,
        directory: str,
        listed: Sequence[str],
        files: Snapshot,
    ) -> list[str]:
        if records.relocatable:
            sysroot = command and value_of(command.flat_arguments, "-isysroot", "--sysroot")
            if sysroot is None and not all(each.path[0] == "/" for each in records.inputs):
                raise FormatError("it is relocatable, and the -isysroot of its build is unknown")
            directory = os.path.join(directory, sysroot or "")
        return [p if (p := each.path)[0] == "/" else f"{directory}/{p}" for each in records.inputs]

    def reads_old_pch(self, command: CompileCommand, pch: str) -> bool:
        return gnu_flags.is_forced_in(command, pch)

    def compare(
        self, records: ClangPch, inputs: list[str], command: CompileCommand | None, files: Snapshot
    ) -> Comparison:
        checks_mtime = not command or "-fno-validate-pch" not in command.flat_arguments
        pairs = [pair for pair in zip(inputs, records.inputs, strict=True) if not pair[1].virtual]
        hasher = _hasher(records, [(p, e.hash) for p, e in pairs if e.hash is not None], files)
        differences = []
        unhashed = untimed = False
        for path, (_, size, mtime, recorded_hash, _) in pairs:
            found = files[path]
            if found is None:
                differences.append(Difference(path, "missing", size, None))
                continue
            if found.size != size:
                differences.append(Difference(path, "size", size, found.size))
                continue
            if hasher and recorded_hash is not None:
                if (actual := files.digest(path, hasher)) == recorded_hash:
                    continue
                differences.append(
                    Difference(path, "hash", f"{recorded_hash:016x}", f"{actual:016x}")
                )
            elif size:
                unhashed, untimed = True, untimed or not (mtime and checks_mtime)
            if size and mtime and checks_mtime and mtime != found.mtime_ns // 10**9:
                differences.append(Difference(path, "mtime", mtime, found.mtime_ns // 10**9))
        strength: Strength = "size" if untimed else "size+mtime" if unhashed else "content"
        return Comparison([path for path, _ in pairs], strength, differences)

    def probes_found(
        self, sandbox: Sandbox, path: str, records: ClangPch, askers: Mapping[str, str]
    ) -> Iterable[str]:
        """Clang's depfile names what `__has_include` found, and the build's does not name these."""
        if self.gnu_mode or not sandbox.listed:
            return ()
        listing = os.path.join(sandbox.scratch, "probes.d")
        flag = "-MMD" if self.syntax.listing(sandbox.command) == "user" else "-MD"
        sandbox.must_run(self.syntax.preprocess(sandbox.command, flag, "-MF", listing))
        names = [name for each in depfile.parse(read_bytes(listing)).values() for name in each]
        return askers.keys() & {
            os.path.realpath(os.path.join(sandbox.command.cwd, n)) for n in names
        }

    def options_of(self, records: ClangPch) -> bytes:
        return records.options

    def identity(self, sandbox: Sandbox, records: ClangPch) -> str | None:
        return str(pch.read_file(sandbox.precompile_nothing("c++", *self.gnu_mode)).identity)

    def compare_afresh(self, sandbox: Sandbox, path: str, records: ClangPch) -> DeepResult:
        sandbox.variables["PWD"] = _directory_as_spelled(sandbox.command.cwd, records)
        # A path that the cache rewrites can end up in the AST, and nowhere else.
        launcher, variables = sandbox.path_rewriter(sandbox.scratch) or ((), {})
        fresh_path, fresh = self._compile(sandbox, "first", records, variables, launcher)
        if fresh.identity != records.identity:
            if sandbox.depends_on_path:
                raise Inconclusive(f"the {sandbox.command.compiler} on this PATH did not build it")
            change = Difference(sandbox.compiler, "compiler", records.identity, fresh.identity)
            return DeepResult("differs", differences=(change,))
        if launcher and not _is_same(path, records, fresh_path, fresh):
            plain_path, plain = self._compile(sandbox, "plain", records, {}, ())
            if _is_same(path, records, plain_path, plain) or _unlike(records, fresh):
                launcher, variables, fresh_path, fresh = (), {}, plain_path, plain
        if why := _unlike(records, fresh):
            return self._weigh_unlike(sandbox, path, records, fresh_path, fresh, why)
        fresh_ast = _ast_hash(fresh_path, fresh)
        if _ast_hash(path, records) == fresh_ast:
            return DeepResult("same", macros_differ=False)
        again = self._compile(
            sandbox, "second", records, {**variables, "TZ": sandbox.TIME_ZONES[1]}, launcher
        )
        differences = _macro_differences(sandbox, self.syntax, path, fresh_path)
        if _ast_hash(*again) != fresh_ast and not differences:
            raise Inconclusive("two fresh compiles differ from each other, as with __TIME__")
        if records.directory_bytes < fresh.directory_bytes and not differences:
            raise Inconclusive("its directory's path is too short for a fresh compile to match")
        macros_differ = None if differences is None else bool(differences)
        return DeepResult("differs", None, macros_differ, differences or ())

    def rejection(self, sandbox: Sandbox, pch: str, consumer: CompileCommand) -> str | None:
        use = ["-fsyntax-only", "-Xclang", "-include-pch", "-Xclang", pch]
        source = sandbox.write("probe", "")
        theirs, own = (self.syntax.probe(c, source, *use) for c in (consumer, sandbox.command))
        return sandbox.refusal(theirs, own)

    def flags_to_keep_names(self, sandbox: Sandbox, output: str, directory: str) -> list[str]:
        """Coverage counters name their file. Only the driver knows how it would spell that."""
        arguments = sandbox.command.flat_arguments
        if {"--coverage", "-coverage", "-fprofile-arcs"}.isdisjoint(arguments):
            return []
        found = re.search(_COVERAGE_FILE, sandbox.run(["-###", *arguments]).stderr)
        return [
            word for each in shlex.split(found[0] if found else "") for word in ("-Xclang", each)
        ]

    def lowering(self, compiled: bytes) -> Sequence[str]:
        is_bitcode = compiled.startswith((b"BC\xc0\xde", b"\xde\xc0\x17\x0b"))
        return (*self.gnu_mode, "-w", "-c", "-O0", "-x", "ir") if is_bitcode else ()

    def module_content(self, path: str) -> object:
        return _ast_hash(path, pch.read_file(path))

    def advice(self, command: CompileCommand, cached: bool, project: Project) -> Iterator[Finding]:
        has_timestamps = _NO_TIMESTAMP[1] not in command.flat_arguments
        is_validated = any("-input-files-content" in each for each in command.flat_arguments)
        validation = [] if is_validated else list(self.validation_flags)
        if cached and has_timestamps:
            yield Finding(
                "cached-timestamps",
                "error",
                "The cached PCH holds its inputs' mtimes. When the cache serves it for the same "
                "contents with other mtimes, clang refuses it and the build fails.",
                project.adding_flags(_NO_TIMESTAMP + validation),
            )
        elif not has_timestamps and validation:
            yield Finding(
                "no-validation",
                "warning",
                "The PCH records only its inputs' sizes, so an edit that keeps the size shows only "
                "in a deep check. With content hashes, a plain `pchwatch check` proves it stale.",
                project.adding_flags(validation),
            )

    def _weigh_unlike(
        self,
        sandbox: Sandbox,
        path: str,
        served: ClangPch,
        fresh_path: str,
        fresh: ClangPch,
        why: str,
    ) -> DeepResult:
        """Other options or files prove a fault only if our compile surely was the build's own."""
        command = sandbox.command
        if not command.is_observed or command.inherited is None:
            raise Inconclusive(why)
        read = {os.path.realpath(each) for each in sandbox.inputs}
        inputs = self.inputs(fresh, command, command.cwd, (), Snapshot())
        new = [each for each in map(os.path.realpath, inputs) if each not in read]
        macros = _macro_differences(sandbox, self.syntax, path, fresh_path)
        found = [Difference(each, "new", None, None) for each in new if os.path.isfile(each)]
        if not found and not macros:
            raise Inconclusive(why)
        return DeepResult("differs", None, bool(macros) or None, (*found, *(macros or ())))

    def _compile(
        self,
        sandbox: Sandbox,
        name: str,
        like: ClangPch,
        variables: Variables,
        launcher: Sequence[str],
    ) -> tuple[str, ClangPch]:
        """Up to clang 15 the AST holds offsets in its file, which move with the output's directory.

        So it is written into a directory whose path is spelled just as long.
        """
        output = path = os.path.join(sandbox.scratch, f"{name}.pch")
        if like.directory_bytes:
            directory, launcher = sandbox.scratch_spelled_in(like.directory_bytes, launcher)
            output = f"{directory}/{name}.pch"
        sandbox.must_run(self.syntax.redirect(sandbox.command, output), variables, launcher)
        records = pch.read_file(path)
        if not isinstance(records, ClangPch):
            raise Inconclusive(f"{sandbox.compiler} is not clang")
        return path, records


COMPILER = Clang()


def _hasher(
    records: ClangPch, hashed: list[tuple[str, int]], files: Snapshot
) -> Callable[[bytes], int] | None:
    """The function that reproduces a recorded hash. Where every input changed, go by version."""
    if not hashed:
        return None
    sizes = {path: found.size for path, _ in hashed if (found := files[path])}
    smallest = sorted((p for p in hashed if p[0] in sizes), key=lambda pair: sizes[pair[0]])
    for path, recorded in smallest[:_CALIBRATION_INPUTS]:
        for function in FUNCTIONS:
            if files.digest(path, function) == recorded:
                return function
    return function_of(records.major, records.format)


def _ast_hash(path: str, records: ClangPch) -> str:
    return hash_file(path, records.ast.start, records.ast.size)


def _is_same(path: str, served: ClangPch, fresh_path: str, fresh: ClangPch) -> bool:
    return not _unlike(served, fresh) and _ast_hash(path, served) == _ast_hash(fresh_path, fresh)


def _unlike(served: ClangPch, fresh: ClangPch) -> str | None:
    """Why a difference would say nothing: the build's own environment was not reproduced."""
    if served.options != fresh.options:
        return "it was built with options that its command does not show"
    theirs, ours = ({(each.path, each.mtime) for each in r.inputs} for r in (served, fresh))
    if theirs != ours:
        return f"a fresh compile does not read the same files, such as {min(theirs ^ ours)[0]}"
    return None


def _directory_as_spelled(cwd: str, served: ClangPch) -> str:
    """Clang makes paths absolute with $PWD, which may have led through a symlink."""
    real = os.path.realpath(cwd)
    for each in served.inputs[:4]:
        parts = each.path.split("/")
        for prefix in ("/".join(parts[:count]) for count in range(2, len(parts))):
            if os.path.realpath(prefix) == real:
                return prefix
    return real


def _macro_differences(
    sandbox: Sandbox, syntax: Syntax, served: str, fresh: str
) -> tuple[Difference, ...] | None:
    """`-E -dM` would read the headers instead of the PCH. So define every macro again after the
    PCH, and see which ones clang objects to. None: clang's objections cannot be heard.
    """

    def ask(path: str, source: str, *more: str) -> str:
        quietly = ["-fsyntax-only", "-fno-caret-diagnostics"]
        use = ["-Xclang", "-include-pch", "-Xclang", path, "-Xclang", "-fno-validate-pch"]
        done = sandbox.run(syntax.probe(sandbox.command, source, *quietly, *use, *more))
        return done.stdout + done.stderr

    actual = sandbox.macros(syntax.preprocess(sandbox.command, "-dM"))
    listing = sandbox.write("names", "#ifdef \n#endif\n")
    complete = [
        "-Xclang",
        "-code-completion-macros",
        "-Xclang",
        f"-code-completion-at={listing}:1:8",
    ]
    held = set(re.findall(r"^COMPLETION: Pattern : (\w+)", ask(served, listing, *complete), re.M))
    lines = [f'#pragma clang diagnostic warning "-W{w}"' for w in ("macro-redefined", "#warnings")]
    lines += [f"#define {_CANARY} 1", f"#define {_CANARY} 2"]
    lines += [f"#ifdef {n}\n#warning pchwatch has {n}\n#endif" for n in held - actual.keys()]
    for name, rest in actual.items():
        lines.append(
            f"#ifndef {name}\n#warning pchwatch lacks {name}\n#endif\n#define {name}{rest}"
        )
    probe = sandbox.write("probe", "\n".join(lines) + "\n")
    theirs, ours = (set(re.findall(_COMPLAINT, ask(path, probe))) for path in (served, fresh))
    if not held or (_CANARY, "", "") not in theirs & ours:
        return None
    names = sorted(redefined or name for redefined, _, name in theirs - ours)
    lacking = {name for _, verb, name in theirs if verb == "lacks"}
    recorded = {}
    if shown := [name for name in names if name not in lacking][:_MAX_DUMPED]:
        dump = sandbox.write("dump", "".join(f"#pragma clang __debug macro {n}\n" for n in shown))
        recorded = {name: body.rstrip() for name, body in re.findall(_DUMP, ask(served, dump))}
    return sandbox.macro_differences(names, recorded, actual)
