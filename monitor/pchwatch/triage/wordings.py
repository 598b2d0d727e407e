"""Every pattern that triage knows. tests/triage/test_compilers.py holds them to real compilers."""

import re
from typing import Literal, NamedTuple

Kind = Literal[
    "input-changed",
    "input-missing",
    "out-of-date",
    "compiler-changed",
    "corrupt",
    "pch-missing",
    "out-of-memory",
    "rejected",
    "flags-mismatch",
    "misuse",
    "included-twice",
    "cache-failed",
    "cache-error",
]


class Wording(NamedTuple):
    kind: Kind
    pattern: re.Pattern[str]


_PIECES = {
    "{pch}": r"'(?P<pch>.+?)'(?!\w)",  # compilers do not escape an apostrophe in a path
    "{input}": r"'(?P<input>.+?)'",
    # clang 22 renamed "PCH file" and "AST file" to "precompiled file", and began to name the file.
    "{file}": r"(?:PCH|AST|module|precompiled) +(?:file|header)",
    "{named}": r"(?: '(?P<pch>.+?)'(?!\w))?",
    "{option}": r"(?P<field>.{1,120}?)",
    "{gch}": r"(?P<pch>.+?\.gch(?:[/\\][^:]*)?): ",
    "{macro}": r"[`'‘](?P<field>\w+)['’]",
    "{valued}": r"[`'‘](?P<field>(?P<macro>\w+))['’]",  # a macro whose values follow
    # MSVC translates everything but the code, quotation marks included.
    "{msvc}": r"""[\s\ufffd]?:(?:.*?['"“”„«»‘’「\ufffd]\s?"""
    r"""(?P<pch>[^'"“”„«»‘’「\ufffd]{1,600}?\.(?i:pch)))?""",
}

# Matched at the start of the text after "error: ", or at an MSVC code. The first match wins.
_TABLE: tuple[tuple[Kind, str], ...] = (
    # clang
    (
        "input-changed",
        r"file {input} has been modified since the {file}[^']{1,200}{pch} was built"
        r"(?:: (?P<field>size|mtime|content) changed"
        r"(?: \(was (?P<recorded>-?\d{1,20}), now (?P<actual>-?\d{1,20})\))?)?",
    ),
    ("input-changed", r"file {input} has been modified since the {file}(?: {pch})?"),
    (
        "input-missing",
        r"malformed or corrupted {file}: 'could not find file {input} referenced by {file}{named}",
    ),
    ("out-of-date", r"{file} {pch} is out of date and needs to be rebuilt"),
    ("compiler-changed", r"{file}{named} uses an? (?:older|newer) (?:PCH )?format"),
    (
        "compiler-changed",
        r"{file}{named} built from a different branch"
        r"(?: \((?P<recorded>.*?)\) than the compiler \((?P<actual>\(.*?\)|.*?)\))?",
    ),
    (  # clang-cl puts the installed MSVC's version in the triple: an update, not a flag
        "compiler-changed",
        r"{file}{named} was compiled for the (?P<field>target) "
        r"'(?P<recorded>(?P<triple>[\w-]+-msvc)[\d.]+)' but the current translation unit "
        r"is being compiled for target '(?P<actual>(?P=triple)[\d.]+)'",
    ),
    (
        "flags-mismatch",
        r"{file}{named} was compiled for the (?P<field>[\w ]{1,30}) '(?P<recorded>[^']*)' but "
        r"the current translation unit is being compiled for target '(?P<actual>[^']*)'",
    ),
    ("flags-mismatch", r"{file}{named} was compiled with the target feature '(?P<field>[^']*)'"),
    (
        "flags-mismatch",
        r"current translation unit is compiled with the target feature '(?P<field>[^']*)' "
        r"but the {file}{named} was not",
    ),
    (
        "flags-mismatch",
        r"(?:PCH|{file}{named}) was compiled with (?P<field>module cache path) "
        r"'(?P<recorded>.*?)', but the path is currently '(?P<actual>.*?)'",
    ),
    ("flags-mismatch", r"PCH was compiled with different (?P<field>VFS overlay files)"),
    (
        "flags-mismatch",
        r"definition of macro {valued} differs between the {file}{named} "
        r"\('(?P<recorded>.*?)'\) and the command line \('(?P<actual>.*?)'\)",
    ),
    ("flags-mismatch", r"definition of macro {macro} does not match definition in {file}"),
    (
        "flags-mismatch",
        r"macro {macro} was (?P<recorded>defined|undef'd) in the {file}{named} "
        r"but (?P<actual>defined|undef'd) on the command line",
    ),
    ("flags-mismatch", r"command line contains '(?P<field>-[\w-]+)' but {file}{named} was not"),
    ("flags-mismatch", r"{file}{named} was built with '(?P<field>-[\w-]+)' but it is not"),
    (
        "flags-mismatch",
        r"{file} '?(?P<pch>.+?)'? cannot be loaded due to a configuration mismatch",
    ),
    ("pch-missing", r"{file} {pch} not found"),
    ("pch-missing", r"unable to read PCH file (?P<pch>.+?): '(?i:no such file)"),
    ("corrupt", r"unable to read PCH file (?P<pch>.+?): '"),
    ("corrupt", r"(?:input is not a|malformed block record in) PCH file: {pch}"),
    (
        "corrupt",
        r"file {pch} is not a (?:valid (?:precompiled )?(?:PCH |AST |module )?|module )file",
    ),
    ("corrupt", r"malformed or corrupted {file}|unable to load {file}"),
    ("rejected", r"no suitable precompiled header file found in directory {pch}"),
    ("rejected", r"precompiled header (?:directory )?{pch} was ignored because it "),
    ("rejected", r"module '[^']+' (?:in|imported by) {file} {pch} (?:found in|is not|\(imported)"),
    ("misuse", r"precompiled header {pch} was ignored because '"),
    ("misuse", r"{file}{named} (?:contains compiler errors|was not built as a module)"),
    ("misuse", r"file {input} from the precompiled header has been overridden"),
    ("misuse", r"(?:#include of {input}|#pragma hdrstop) not seen while attempting to \w+ {file}"),
    ("misuse", r"{input} required for precompiled header not found"),
    (
        "flags-mismatch",
        r"{option} was (?P<recorded>enabled|disabled) in {file}{named} "
        r"but is currently (?P<actual>enabled|disabled)",
    ),
    ("flags-mismatch", r"{option} differs in {file}{named} vs\. current file"),
    ("flags-mismatch", r"{option} is currently enabled, but was not in the {file}{named}"),
    # GCC
    ("compiler-changed", r"{gch}created by a different GCC executable"),
    (
        "flags-mismatch",
        r"{gch}not used because {valued} defined as "
        r"[`'‘] ?(?P<actual>.*?)['’] not [`'‘] ?(?P<recorded>.*?)['’]",
    ),
    ("flags-mismatch", r"{gch}not used because {macro}"),
    ("flags-mismatch", r"{gch}settings for (?P<field>\S+) do not match"),
    (
        "flags-mismatch",
        r"{gch}created and used with differ\w+ settings of (?:%<|['‘])?(?P<field>[\w=-]+)",
    ),
    ("flags-mismatch", r"{gch}created with .{1,40} (?P<field>debug info), but used with"),
    ("corrupt", r"{gch}(?:not a PCH file|too short to be a PCH file|PCH file was invalid)"),
    ("pch-missing", r"{gch}couldn['’]t open PCH file"),
    ("rejected", r"{gch}.{1,300}?\[-W(?:error=)?invalid-pch\]"),  # translated, or new to us
    ("rejected", r"one or more PCH files were found, but they were invalid"),
    ("corrupt", r"while reading precompiled header|can(?:not|['’]t) read PCH file"),
    ("out-of-memory", r"had to relocate PCH|cannot write PCH file: required memory segment"),
    ("out-of-date", r"(?:import|module) ['‘](?P<pch>.+?)['’] (?:has )?CRC mismatch"),
    ("compiler-changed", r"compiled module is (?:experimental )?version"),
    (
        "flags-mismatch",
        r"(?P<field>language dialect) differs ['‘](?P<recorded>[^'’]*)['’], "
        r"expected ['‘](?P<actual>[^'’]*)['’]",
    ),
    ("corrupt", r"section ['‘]\.gnu\.c\+\+\.\w+['’] is missing or corrupted"),
    ("rejected", r"failed to read compiled module"),
    # MSVC
    ("compiler-changed", r"C1853{msvc}"),
    ("corrupt", r"C185[29]{msvc}"),
    # A quotation mark and a colon end the name of the file, and a later PCH is another line's.
    ("pch-missing", r"""C1083(?=(?:(?!['"“”»’」]\s?:).){1,700}?\.(?i:pch)(?![\w.])){msvc}"""),
    ("out-of-date", r"(?:C2859|LNK1211){msvc}"),
    ("out-of-memory", r"C3859{msvc}"),
    ("flags-mismatch", r"C(?:285[58]|4605|465[0-3]){msvc}"),
    ("misuse", r"(?:C1010|C1854|C285[0-467]|LNK2011){msvc}"),
)


def _expand(pattern: str) -> re.Pattern[str]:
    for name, piece in _PIECES.items():
        pattern = pattern.replace(name, piece)
    return re.compile(pattern)


WORDINGS = tuple(Wording(kind, _expand(pattern)) for kind, pattern in _TABLE)

# Each wording holds one of these, so most ordinary errors need not be tried against the table.
ABOUT_A_PCH = re.compile(r"PCH|AST|recompiled|odule|\.g(?:ch|nu\.c)|CRC|dialect|^(?:C|LNK)\d{4}")

# What stands before the errors of a compiler cache itself, and before their reasons.
CACHE = re.compile(r"(?<![\w/.-])(?P<cache>s?ccache)(?:\.exe)?: error: $")
CACHE_REASON = re.compile(r"(?<![\w/.-])sccache: caused by: (.*)")
# Those that no change brings about, from the sources of ccache 4.7 to 4.14 and of sccache 0.11.
CACHE_FAILED = re.compile(
    r"(?i)^failed to (?:create (?:directory|temporary file|temp dir)|write to|fork|start server)"
    r"|^(?:fork|pipe|waitpid|posix_spawn_file_actions_\w+|posix_spawnattr_\w+) failed"
    r"|^could not (?:determine home directory|find (?:cache directory|configuration file))"
    r"|^(?:a host is required|expected username:password|invalid file (?:URL|path)|invalid shard)"
    r"|^(?:unknown remote storage|cannot parse URL)"
    r"|^(?:permission denied|operation not permitted|not a directory|no such file or directory)$"
    r"|^(?:server startup failed|timed out waiting for server startup|cannot open/write log file)"
    r"|connection to server timed out|couldn't connect to server"
    r"|failed to send data to or receive data from server|error reading compile response"
    r"|no space left on device|disk quota exceeded|read-only file system|too many open files"
)
TEMPORARY_NAME = re.compile(r"(?<=temporary file) for .*(?=: )| at path .*")
# sccache tells of a store that it cannot reach in many lines, some of which look like errors.
STARTUP_BEGINS, STARTUP_ENDS = b"Server startup failed", (b"SCCACHE_LOG=debug", b"\nFAILED: ")
SOURCE_PLACE = re.compile(r"[:(]\d+(?:[:,]\d+)?\)?\s?: (?:fatal )?$")

# GCC says these after the error that tells why it cannot import a module.
AFTER_A_FAILED_IMPORT = re.compile(
    r"failed to read compiled module: Bad (?:file data|import dependency)"
    r"|returning to the gate for a mechanical issue"
)

# GCC knows a `#pragma once` header by its content. If the PCH holds another version, the header is
# read a second time, and each definition in it clashes with itself.
REDEFINITION = re.compile(
    r"(?<!\S)(?P<place>(?P<input>/[^:]{1,1000}|[^\s:]{1,1000}):\d+:\d+): error: "
    r"(?:redefinition|redeclaration|multiple definition|conflicting declaration"
    r"|.{1,200} conflicts with|.{1,200} redeclared)"
)
EARLIER_DEFINITION = re.compile(
    r"(?<!\S)(?P<place>\S+:\d+:\d+): note: .{0,300}\b(?:previous|originally)"
)
INCLUDED_FROM = re.compile(r"\bfrom (?P<file>.+?)(?::\d+)*[:,]\s*$")
PCH_HEADER = re.compile(r"(?i)<command-line>|(?:pch|stdafx|precomp|stable)[^/\\]*$")

# clang 23 gives the reason for "has been modified" in a note.
REASON_NOTE = re.compile(
    r"note\s?: (?P<field>size|mtime|content) changed"
    r"(?: from expected (?P<recorded>-?\d{1,20}) to (?P<actual>-?\d{1,20})\b)?"
)

# The start of a diagnostic: "error: ", MSBuild's "error : ", an MSVC code, or a script's
# "ValueError: ". A translated GCC is known by its option's name alone.
DIAGNOSTIC = re.compile(
    r"(?<![\w=/\\.-])(?:"
    r"(?P<word>error|warning|note|remark)(?: G[0-9A-F]{8})?\s?:(?!:)\s*"
    r"|(?:(?P<coded>error|warning) )?(?=(?P<code>(?:C|LNK|MSB|RC|U|D)\d{4})[\s\ufffd]?:)"
    r"|(?:[\w.]{0,80}Error|ERROR):(?!:)\s*"
    r"|cc1\w{0,10}: (?!error|warning|note|fatal)[^:]{1,30}: (?=.{1,900}=invalid-pch\])"
    r")"
)
ENDS_A_MESSAGE = re.compile(r"FAILED: |\d errors? generated|\[\d+/[\d/]+\] |: \*\*\* ")
MSVC_ERROR_CODE = re.compile(r"C[1237]\d{3}|LNK[12]\d{3}")
C_SOURCE = re.compile(r"\.c(?:\([\d,]+\))?\s?:")

# What stands before a diagnostic that is only quoted: by source code, a test or a command.
QUOTED = re.compile(
    r"(?:^|\s\s)\d+ \| |(?:^|\s)(?://|/\*|# \|)|\bCHECK[\w-]{0,40}:|\bRUN:|\bexpected-"
    r"|(?:^|\s)(?:echo|printf|[ef]?grep|sed)\s|[\"'`](?:fatal )?$"
)

NINJA_FAILURE = re.compile(r"(?<![\w-])(?<!tests )FAILED: ")
MAKE_FAILURE = re.compile(r"make(?:\.exe)?(?:\[\d+\])?: \*\*\* (?!Waiting for|Deleting )(.*)")
# A sub-make exits with 2, and its target is no file.
MAKE_PASSING_IT_ON = re.compile(r"\[(?:[^\]]*[/ ])?[^\]./ ]+\] \w+ 2\s*$")
OTHER_FAILURE = re.compile(
    r"(?<![\w-])(?:FAIL|UNRESOLVED|TIMEOUT|XPASS): |tests FAILED:|\[  FAILED  \]|CMake Error"
    r"|command timed out:|process killed by signal|Segmentation fault"
)
LIT_OUTPUT_BEGINS = re.compile(r"Command Output \(std(?:out|err)\):")
LIT_OUTPUT_ENDS = re.compile(r"(?:^|\s)\*{20}\s*$")
GTEST_BEGINS = b"[ RUN      ]"
GTEST_ENDS = (b"[       OK ]", b"[  FAILED  ]", b"[  SKIPPED ]", b"\nFAILED: ")

# Colour codes whose escape character a web page or a mailer has replaced or dropped.
COLOUR_REMAINS = re.compile(
    r"(?:\^\[|[␛\ufffd]|\\033|\\x1[bB]|\\u001[bB])?\[(?:\d[\d;]{0,20}m|[mK](?!\w*\]))"
)

# Where a pasted comment, a Buildbot mail or a downloaded Buildbot log names its origin.
# They see each run of white space as one character.
BUILDER = re.compile(
    r"on\sbuilder\s(?:`([^`\n]{1,200})`|(.{1,200}?)\s(?:running\son|while\sbuilding))"
    r"|Builder: (.{1,200})\s.{0,80}Build number: "
)
WORKER = re.compile(
    r"on\sbuilder\s.{1,200}?\srunning\son\s(?:`([^`\n]{1,200})`|(\S{1,200})\swhile)"
    r"|(?:Worker name|Worker for this Build): (\S{1,200})"
)

# Every line that a pattern above can match holds one of these. Starting at one character, and
# ruling out most colons by their neighbours, is what lets the search skip ahead at C speed.
CUE_AT_COLON = (
    rb":(?![0-9:])(?:(?<=[rRDLTSth) \xa0]:)(?:(?<=rror:)|(?<=RROR:)|(?<=rror :)|(?<=FAILED:)"
    rb"|(?<=FAIL:)|(?<=SOLVED:)|(?<=TIMEOUT:)|(?<=XPASS:)|(?<=timed out:)|(?<=\.gch:)"
    rb"|(?<=std...\):)|(?<=[CK]\d{4} :)|(?<=[CK]\d{4}\xc2\xa0:)|(?<=[CK]\d{4}\xa0:))"
    rb"|(?<=[A-Z]\d{4}:)|(?<= G[0-9A-F]{8}:)| \*\*\* )"
)
CUES_WITHOUT_COLON = (
    b"CMake Error",
    b"[  FAILED  ]",
    b"process killed by signal",
    b"Segmentation fault",
    b"********************",
)
