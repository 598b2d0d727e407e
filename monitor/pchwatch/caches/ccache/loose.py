"""ccache's manual, setting by setting: which of them let it serve a stale result.

A setting that leaves something out of the key has also left it out of the entries that are there.
So its fix gives the cache a new namespace, in which those are never served.
"""

import os
import re
from collections.abc import Iterator, Sequence

from pchwatch.caches.base import Workload
from pchwatch.caches.ccache.advice import Advice
from pchwatch.caches.ccache.asked import Asked
from pchwatch.caches.ccache.settings import SCRIPT_CHECK
from pchwatch.model.findings import Finding
from pchwatch.util.files import is_within, is_within_any, read_if_present
from pchwatch.util.harmless import fingerprint, is_harmless
from pchwatch.util.masking import masked_flag
from pchwatch.util.text import printable

# The first group is weighed here or in `Advice`. The second says where, how and whether results
# are kept, or is itself part of the key.
KNOWN_SETTINGS = frozenset(
    """
    base_dir compiler_check depend_mode direct_mode hard_link hash_dir ignore_headers_in_manifest
    ignore_options msvc_dep_prefix pch_external_checksum prefix_command prefix_command_cpp
    run_second_cpp sloppiness

    absolute_paths_in_stderr cache_dir ceiling_dirs ceiling_markers compiler compiler_type
    compression compression_level cpp_extension debug debug_dir debug_level disable
    extra_files_to_hash file_clone inode_cache keep_comments_cpp libexec_dirs limit_multiple
    log_file max_files max_size msvc_utf8 namespace path read_only read_only_direct recache
    remote_only remote_storage reshare response_file_format safe_dirs stats stats_log
    temporary_dir umask
    """.split()  # noqa: SIM905
)
# Each word of `sloppiness`: what it has ccache overlook, and the flags without which that is moot.
_OVERLOOKED = {
    "system_headers": ("a change to a system header", ""),
    "file_stat_matches": ("an edit that keeps a file's size and times", ""),
    "modules": ("a change inside a clang module", "-fmodules$"),
    "ivfsoverlay": ("a change to the file of -ivfsoverlay", "-ivfsoverlay"),
    "random_seed": ("a change to -frandom-seed", "-frandom-seed"),
    "gcno_cwd": ("the directory that coverage files name", "-ftest-coverage|-fprofile-abs-path"),
    "clang_index_store": ("the index store, which a hit does not fill", "-index-store-path"),
}
_RACY = ("include_file_mtime", "include_file_ctime")
_KNOWN_SLOPPINESS = {
    *(*_OVERLOOKED, *_RACY, "file_stat_matches_ctime"),
    *("incbin", "time_macros", "pch_defines", "locale"),
}
_SHAPES_MESSAGES = (
    r"-f(?:no-)?(?:diagnostics-|color-diagnostics|message-length|ansi-escape|caret-|show-)"
    r"|-W(?:[alp][^,*]|[^alp*])"
)
_READS_THE_COMPILER = r"(?:^|;)\s*(?:\S*/)?(?:cat|\w*sum)\s[^;]*%compiler%"
_PASSES_THE_COMPILE_ON = ("distcc", "icecc", "nice", "ionice", "chrt", "taskset", "time")
_NATIVE = r"-m(?:arch|cpu)=native"
_KEYS_BY_PROCESSOR = (4, 14)  # the oldest that is tested to
_ENGLISH_PREFIX = "Note: including file:"


class LooseSettings:
    def __init__(self, asked: Asked, advice: Advice, work: Workload) -> None:
        self._asked, self._advice, self._work = asked, advice, work

    def findings(self) -> Iterator[Finding]:
        if self._asked.is_on("disable") or self._asked.why_too_old():
            return
        yield from self._of_sloppiness()
        yield from self._of_headers()
        yield from self._of_options()
        yield from self._of_the_processor()
        yield from self._of_programs()
        yield from self._of_directories()
        yield from self._of_storing()
        settings = self._asked.settings
        unknown = [e for e in settings.keys() - KNOWN_SETTINGS if settings[e][0] != "default"]
        for name in sorted({*unknown, *self._asked.sloppiness()} - _KNOWN_SLOPPINESS):
            message = f"Cannot tell what ccache's {name} does: it is newer than pchwatch."
            yield Finding("not-examined", "unknown", message)

    def _of_sloppiness(self) -> Iterator[Finding]:
        given, work = self._asked.sloppiness(), self._work
        harmful = {w: what for w, (what, flag) in _OVERLOOKED.items() if self._has_flag(flag)}
        harmful |= (
            {"incbin": "a change to a file that .incbin reads"} if work.assembles_files else {}
        )
        for word in (each for each in given if each in harmful):
            message = f"With the sloppiness {word}, ccache overlooks {harmful[word]}."
            rest = [each for each in given if not each.startswith(word)]
            yield self._error("loose-sloppiness", message, "sloppiness", ",".join(rest))
        if "time_macros" in given and (dated := work.file_with_the_time()):
            message = (
                f"With the sloppiness time_macros, ccache serves the result for {dated} with the "
                "date and time of an earlier build."
            )
            fix = printable(f"# take __DATE__, __TIME__ and __TIMESTAMP__ out of {dated}")
            yield Finding("loose-sloppiness", "error", message, fix)
        if racy := [each for each in _RACY if each in given]:
            message = (
                f"With the sloppiness {' and '.join(racy)}, ccache can store a wrong result if a "
                "header is edited while a compile reads it."
            )
            yield Finding("edits-unseen", "note", message, "# edit no file while a build runs")

    def _of_headers(self) -> Iterator[Finding]:
        asked, work = self._asked, self._work
        if not asked.is_on("direct_mode"):
            return
        ignored = self._paths("ignore_headers_in_manifest")
        if covering := [each for each in ignored if self._covers_an_input(each)]:
            message = (
                f"ignore_headers_in_manifest has ccache overlook a change to {covering[0]}, and "
                "serve the old result."
            )
            rest = os.pathsep.join(each for each in ignored if each not in covering)
            yield self._error("ignored-headers", message, "ignore_headers_in_manifest", rest)
        if asked.is_on("depend_mode") and "user" in work.listings and not work.pch_source:
            message = (
                "In depend mode ccache knows only the inputs that the compiler lists, and -MMD "
                "leaves out system headers. After one changes, the old object is served."
            )
            yield Finding("blind-depend-mode", "error", message, "# compile with -MD, not -MMD")
        prefix = asked.value("msvc_dep_prefix") or _ENGLISH_PREFIX
        is_read = asked.is_on("depend_mode") and self._has_flag("[-/]showIncludes$")
        if is_read and prefix != _ENGLISH_PREFIX:
            message = (
                "Cannot tell: if msvc_dep_prefix is not the compiler's, ccache sees no header."
            )
            yield Finding("not-examined", "unknown", message)

    def _of_options(self) -> Iterator[Finding]:
        ignored = self._asked.value("ignore_options").split()
        if harmful := [each for each in ignored if not re.match(_SHAPES_MESSAGES, each)]:
            message = (
                f"ignore_options leaves {masked_flag(harmful[0])} out of ccache's key, so a result "
                "that was compiled with it is served without it, and the other way round."
            )
            rest = " ".join(e for e in ignored if e not in harmful and e == masked_flag(e))
            yield self._error("ignored-options", message, "ignore_options", rest)

    def _of_the_processor(self) -> Iterator[Finding]:
        """A cache that is restored or mounted elsewhere is shared too, and we cannot see that."""
        native = sorted(each for each in self._work.flags if re.fullmatch(_NATIVE, each))
        if native and self._asked.version < _KEYS_BY_PROCESSOR:
            message = (
                f"ccache does not know what {native[0]} means on each machine. If machines with "
                "different processors share this cache, one gets code that it cannot run."
            )
            fix = f"# name the processor in place of {native[0]}, as in -march=x86-64-v3"
            yield Finding("processor-unseen", "warning", message, fix)

    def _of_programs(self) -> Iterator[Finding]:
        check = self._asked.value("compiler_check")
        if check not in ("mtime", "content") and not re.search(_READS_THE_COMPILER, check):
            message = (
                "ccache's compiler_check does not read the compiler itself. After a patched or "
                "rebuilt one is installed, it serves the old one's results."
            )
            fix = self._checking_the_compiler(check)
            yield Finding(
                "compiler-unseen", "error", message, fix, (), self._advice.changes_in(fix)
            )
        hashed = {os.path.basename(each) for each in self._paths("extra_files_to_hash")}
        for key in ("prefix_command", "prefix_command_cpp"):
            names = [os.path.basename(each) for each in self._asked.value(key).split()[:1]]
            if set(names) - {*_PASSES_THE_COMPILE_ON, *hashed}:
                message = (
                    f"The program of {key} is no part of ccache's key. If it changes what is "
                    "compiled, the old results are served after it has changed."
                )
                fix = f"# add the path of the program of {key} to extra_files_to_hash"
                yield Finding("prefix-unseen", "error", message, fix)

    def _checking_the_compiler(self, check: str) -> str:
        """What the user's check sees, such as the compiler behind a wrapper, must stay in it."""
        if check == "none":
            check = SCRIPT_CHECK if self._work.is_script else "content"
        elif is_harmless("compiler_check", check):
            check += "; cat %compiler%"
        else:
            return "# make compiler_check a command that ends with: cat %compiler%"
        return self._advice.setting("compiler_check", check)

    def _of_directories(self) -> Iterator[Finding]:
        source, bases = self._work.pch_source, self._paths("base_dir")
        # CMake's header names its checkout, which keeps the checkouts apart.
        text = (source and read_if_present(source)) or b""
        shared = [
            e for e in bases if source and is_within(source, e) and os.fsencode(e) not in text
        ]
        if shared:
            message = (
                "With base_dir, ccache serves one checkout's PCH to another, in which it still "
                "stands for the headers of the first."
            )
            fix = "# turn base_dir off for this build, or give each checkout its own namespace"
            yield Finding("shared-pch", "error", message, fix)
        is_mapped = self._has_flag(r"-f(?:debug|file)-(?:prefix-map|compilation-dir)")
        if (
            not self._asked.is_on("hash_dir")
            and self._has_flag("-g(?!0$|no-|cc)")
            and not is_mapped
        ):
            message = (
                "With hash_dir off, the debug information of a hit can name the directory of "
                "another build. Its code is right."
            )
            fix = "# compile with -fdebug-prefix-map=BUILD_DIRECTORY=."
            yield Finding("directory-unseen", "warning", message, fix)

    def _of_storing(self) -> Iterator[Finding]:
        asked = self._asked
        if asked.is_on("pch_external_checksum") and self._work.pch_source:
            message = (
                "With pch_external_checksum, ccache trusts a .sum file in place of the PCH. If the "
                "PCH changes and that file does not, it serves the objects of the old PCH."
            )
            yield self._error("pch-checksum-trusted", message, "pch_external_checksum", "false")
        if asked.is_on("hard_link") and not asked.value("remote_storage"):
            message = (
                "With hard_link, an object is the cache's own file. If the build changes it and "
                "keeps its size, ccache serves the changed one from then on."
            )
            yield self._error("hard-links", message, "hard_link", "false")

    def _error(self, name: str, message: str, key: str, value: str) -> Finding:
        namespace = fingerprint(f"{self._asked.value('namespace')} {key}")[:7]
        lines = [self._advice.setting(key, value), self._advice.setting("namespace", namespace)]
        fix = "\n".join(lines)
        message += (
            " The new namespace keeps the old entries from being served, and costs a cold build."
        )
        found = Finding(name, "error", message, fix, (), self._advice.changes_in(fix))
        is_whole = len(found.changes) == len(lines)
        return found.held_back(None if is_whole else f"the build itself sets {key} or namespace")

    def _has_flag(self, pattern: str) -> bool:
        return not pattern or any(map(re.compile(pattern).match, self._work.flags))

    def _paths(self, key: str) -> Sequence[str]:
        return list(filter(None, self._asked.value(key).split(os.pathsep)))

    def _covers_an_input(self, ignored: str) -> bool:
        """ccache compares paths as each compile spells them, so a relative one may cover any."""
        if self._work.inputs is None or not os.path.isabs(ignored):
            return True
        places = {os.path.normpath(ignored), os.path.realpath(ignored)}
        return any(is_within_any(os.path.normpath(each), places) for each in self._work.inputs)
