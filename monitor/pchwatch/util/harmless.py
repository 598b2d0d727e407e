"""The one decision whether a value may be shown or shared. `masking` applies it.

A value is secret unless it is plainly a number, date, revision, path or a tool's own keyword, and
neither its name nor a variable that holds it suggests a secret.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache

from pchwatch.util.files import hash_words

# The patterns are compiled on first use, which most commands never get to.
_SUGGESTS_A_SECRET = (
    r"(?i)token|secret|key|passw|passphrase|passcode|cred|auth(?!or(?!i[sz]))|private|salt|cookie"
    r"|session|bearer|licen[cs]e|signature|signing|cert|webhook|hmac|nonce|jwt|_pwd|pwd_"
    r"|(?:^[-/]D|(?<![a-z]))(?:pass|pw|pin|pat|otp|psk|dsn)(?![a-z])"
)
_NUMBER = (
    r"(?i)[-+]?\d{1,14}(?:\.\d{1,9})?(?:[ulf]{1,3}| ?[kmgt]i?b?)?|0x[\da-f]{1,8}[ul]{0,3}"
    r"|(?:build|job|run|pipeline|[rv#])[-_ #]?\d{1,14}"
)
_DATE = (
    r"(?:(?:(?:\d\d?|(?:19|20)\d\d|[-+]\d{4}|(?<=:\d\d\.)\d{1,9}|(?:19|20)\d{6}|(?<=\d{8}\D)\d{6})"
    r"(?!\d)|Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun|Z|UTC|GMT)"
    r"[-+ ,:./_T]{0,2}){2,10}"
)
_VERSION = (
    r"v?\d{1,4}(?:\.\d{1,8}){1,3}(?:[-.]?(?:rc|alpha|beta|dev)\.?\d{0,3})?"
    r"(?:-\d{1,5})?(?:(?:-g|\+g?)[\da-f]{7,12})?(?:-dirty)?"
)
# Many keys are hexadecimal too, so a hash is a revision only if its name says so, or it is short.
_REVISION, _SHORT_REVISION = r"(?:[\da-f]{7,12}|[\da-f]{40})(?:-dirty)?", r"[\da-f]{7}"
_NAMES_A_REVISION = r"(?i)git|sha|rev|commit|version|hash|vcs|build"
_PATH = (
    r"(?:\.{1,2}|~)?/[\w ./@~+-]*|\.{1,2}"
    r"|[\w./+-]+\.(?:[ch](?:c|h|pp|xx)?|inc|def|[gp]ch|[gp]cm|o|obj|d|a|so|txt|json|map|modmap)"
)
_RANDOM_PART = r"(?=[A-Za-z]*\d)[A-Za-z\d]{16}"  # as in base64, which can begin with a slash
_TAKES_A_PATH = (
    r"-(?:[IFLBo]|M[FTQ]|i[a-z-]+|-sysroot|-gcc-.*|-?specs|-config|resource-dir|-output"
    r"|f[\w-]+(?:-map|-dir|-path|-file|list|-use|-output|-mapper)|f(?:pass-)?plugin)"
    r"|cache_dir|base_dir|extra_files_to_hash|ignore_headers_in_manifest|SDKROOT|GCC_EXEC_PREFIX"
    r"|CCACHE_(?:DIR|BASEDIR|CONFIGPATH|EXTRAFILES|IGNOREHEADERS)|(?:C|COMPILER_|\w+_INCLUDE_)?PATH"
)
_KEYWORDS = (
    r"(?i)true|false|on|off|yes|no|null|nullptr|auto|none|mtime|content|void|bool|char|int|long"
    r"|float|double|const|static|extern|inline|(?:%compiler%|--?version|-dump[a-z]+|-v|cat|[; ])+"
)
# Their tool refuses a word that it does not know.
_TAKES_A_KEYWORD = (
    r"-(?:-?std|-?stdlib|-?rtlib|-?target|arch|x|-param|-driver-mode|-?save-\w+|O|g[\w-]*|W(?![alp],)[\w+-]+"
    r"|m(?!llvm)[\w-]+|f(?:no-)?(?:sanitize|visibility|lto|use-ld|fp-|cf-|diagnostics-|tls-|c\+\+-"
    r"|trivial-auto|zero-|excess-|[a-z]+-charset|openmp|debug-default|strict-|vect-|denormal-"
    r"|profile-update|ms-compat|abi-|clang-abi)[\w+-]*)"
    r"|(?i:(?:CCACHE_)?(?:sloppiness|compiler_?type))"
)
_KEYWORD = r"[a-z\d_.+,=^ -]{1,300}|UTF-\d+"
_LOCALE = r"(?:C|POSIX|[a-z]{2,3}_[A-Z]{2})(?:\.[\w-]{1,12})?(?:@[a-z]{1,12})?"
_CONSTANT = r" [A-Z]{1,5}"  # as a macro's body it is a name, such as LOW, and too short for a key
_LONGEST = 4096
_SHORTEST_HELD = 4  # `DISABLE_TOKEN=1` must not hide every 1

_held: set[str] = set()  # the fingerprints of what secret variables hold


def is_harmless(name: str, value: str) -> bool:
    """`name` is the flag, macro, variable or setting that has the value, or else empty."""
    is_a_name = name.startswith("#define ") and re.fullmatch(_CONSTANT, value)
    value = value.strip(" \t\\\"'()")
    if not value:
        return True
    if len(value) > _LONGEST or suggests_a_secret(name) or _is_held(value):
        return False
    parts = re.split("[,:;=]", value)
    return bool(is_a_name) or _is_plain(name, value) or all(_is_plain(name, e) for e in parts)


def suggests_a_secret(name: str) -> bool:
    return re.search(_SUGGESTS_A_SECRET, name) is not None


def note_variables(variables: Mapping[str, str]) -> set[str]:
    """From now on, nothing that a secret one holds is harmless.

    Returns what a later process has to remember: the fingerprints of values that look harmless.
    """
    parts = {
        part
        for name, value in variables.items()
        if suggests_a_secret(name)
        for part in (value.strip(), *re.findall(r"(?=[A-Za-z]*\d)[A-Za-z\d]{6,}", value[:_LONGEST]))
        if _SHORTEST_HELD <= len(part) <= _LONGEST and not re.fullmatch(_KEYWORDS, part)
    }
    remember(map(fingerprint, parts))
    return {fingerprint(each) for each in parts if _is_plain("revision", each)}


def remember(fingerprints: Iterable[str]) -> None:
    _held.update(fingerprints)


def fingerprint(value: str) -> str:
    """Enough to tell that a value changed."""
    return hash_words([ascii(value)])[:8]


def _is_held(value: str) -> bool:
    _note_our_own_variables()
    parts = {value, *re.split("[/,:;=]", value), *re.findall(r"[A-Za-z\d]+", value)}
    return any(fingerprint(each) in _held for each in parts if len(each) >= _SHORTEST_HELD)


@cache
def _note_our_own_variables() -> None:
    note_variables(os.environ)


def _is_plain(name: str, value: str) -> bool:
    shapes = [_NUMBER, _DATE, _VERSION, _SHORT_REVISION, _KEYWORDS, ""]
    if re.search(_NAMES_A_REVISION, name):
        shapes.append(_REVISION)
    if name == "LANG" or name.startswith("LC_"):
        shapes.append(_LOCALE)
    if re.fullmatch(_TAKES_A_PATH, name):
        shapes.append(r"[^,:;=]+")
    elif not re.search(_RANDOM_PART, value):
        shapes += [_PATH, _KEYWORD] if re.fullmatch(_TAKES_A_KEYWORD, name) else [_PATH]
    return any(re.fullmatch(each, value) for each in shapes)
