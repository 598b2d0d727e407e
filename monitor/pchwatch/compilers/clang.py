"""The deep check for clang: the AST block's bytes, then the macros to weigh a difference.

Only the AST block is compared. The other blocks hold what may rightly differ: the colour of
diagnostics, which ccache switches on, and the output directory.
"""

import os
import re
from collections.abc import Mapping, Sequence

from pchwatch.caches import ccache
from pchwatch.compilers import pch
from pchwatch.compilers.gnu_flags import for_another_source, for_preprocessing, language
from pchwatch.compilers.sandbox import TIME_ZONES, Inconclusive, Sandbox
from pchwatch.formats.clang import ClangPch
from pchwatch.model.evidence import DeepResult, Difference
from pchwatch.util.files import hash_file

_CANARY = "PCHWATCH_CANARY"
_COMPLAINT = re.compile(r"warning: (?:'(\w+)' macro redefined|pchwatch (lacks|has) (\w+))")
_DUMP = re.compile(r"^MacroState \S+ (\w+).*?#define <macro>([^\n]*)", re.M | re.S)
_MAX_DUMPED = 50


def compare(sandbox: Sandbox, served: ClangPch) -> DeepResult:
    path = sandbox.observation.step.output
    sandbox.variables["PWD"] = _directory_as_spelled(sandbox.command.cwd, served)
    launcher: Sequence[str] = ()
    variables: dict[str, str | None] = {}
    fresh_path, fresh = _compile(sandbox, "first", variables, launcher)
    if fresh.identity != served.identity:
        if sandbox.toolchain.depends_on_path:
            raise Inconclusive(f"the {sandbox.command.compiler} on this PATH did not build it")
        change = Difference(sandbox.compiler, "compiler", served.identity, fresh.identity)
        return DeepResult("differs", differences=(change,))
    if _unlike(served, fresh) and (rewriting := _path_rewriting(sandbox)):
        launcher, variables = rewriting
        fresh_path, fresh = _compile(sandbox, "rewritten", variables, launcher)
    if why := _unlike(served, fresh):
        raise Inconclusive(why)
    fresh_ast = _ast_hash(fresh_path, fresh)
    if _ast_hash(path, served) == fresh_ast:
        return DeepResult("same", macros_differ=False)
    again = _compile(sandbox, "second", {**variables, "TZ": TIME_ZONES[1]}, launcher)
    differences = _macro_differences(sandbox, path, fresh_path)
    if _ast_hash(*again) != fresh_ast and not differences:
        raise Inconclusive("two fresh compiles differ from each other, as with __TIME__")
    macros_differ = None if differences is None else bool(differences)
    return DeepResult("differs", None, macros_differ, differences or ())


def _compile(
    sandbox: Sandbox, name: str, variables: Mapping[str, str | None], launcher: Sequence[str]
) -> tuple[str, ClangPch]:
    path = os.path.join(sandbox.scratch, f"{name}.pch")
    sandbox.must_run([*sandbox.arguments, "-o", path], variables, launcher)
    records = pch.read_file(path)
    if not isinstance(records, ClangPch):
        raise Inconclusive(f"{sandbox.compiler} is not clang")
    return path, records


def _ast_hash(path: str, records: ClangPch) -> str:
    return hash_file(path, records.ast.start, records.ast.size)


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


def _path_rewriting(sandbox: Sandbox) -> tuple[list[str], dict[str, str | None]] | None:
    """ccache's base_dir rewrites the command's paths. A throwaway cache does the same for us."""
    program = sandbox.toolchain.cache_program
    if sandbox.toolchain.cache != "ccache" or program is None:
        return None
    base = ccache.settings(sandbox.observation.tree.root, sandbox.command, program).get("base_dir")
    if not base:
        return None
    inherited = (name for name in (*os.environ, *sandbox.variables) if name.startswith("CCACHE_"))
    return [program], {
        **dict.fromkeys(inherited),
        "CCACHE_BASEDIR": base,
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_DIR": os.path.join(sandbox.scratch, "cache"),
        "CCACHE_RECACHE": "1",
        "CCACHE_SLOPPINESS": "pch_defines,time_macros",
    }


def _macro_differences(sandbox: Sandbox, served: str, fresh: str) -> tuple[Difference, ...] | None:
    """`-E -dM` would read the headers instead of the PCH. So define every macro again after the
    PCH, and see which ones clang objects to. None: clang's objections cannot be heard.
    """
    flags = for_another_source(sandbox.arguments)
    flags += ["-x", language(sandbox.compiler, sandbox.arguments), "-fsyntax-only"]

    def ask(path: str, source: str, *more: str) -> str:
        use = ["-Xclang", "-include-pch", "-Xclang", path, "-Xclang", "-fno-validate-pch"]
        done = sandbox.run([*flags, *use, "-fno-caret-diagnostics", *more, source])
        return done.stdout + done.stderr

    actual = sandbox.macros(for_preprocessing(sandbox.arguments))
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
    theirs, ours = (set(_COMPLAINT.findall(ask(path, probe))) for path in (served, fresh))
    if not held or (_CANARY, "", "") not in theirs & ours:
        return None
    names = sorted(redefined or name for redefined, _, name in theirs - ours)
    lacking = {name for _, verb, name in theirs if verb == "lacks"}
    recorded = {}
    if shown := [name for name in names if name not in lacking][:_MAX_DUMPED]:
        dump = sandbox.write("dump", "".join(f"#pragma clang __debug macro {n}\n" for n in shown))
        recorded = {name: body.rstrip() for name, body in _DUMP.findall(ask(served, dump))}
    return sandbox.macro_differences(names, recorded, actual)
