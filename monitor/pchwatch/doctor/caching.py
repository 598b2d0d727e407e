"""Findings about the compiler cache, and about what the PCH records to defend itself."""

import shlex
from collections.abc import Iterator

from pchwatch.caches import ccache
from pchwatch.doctor.subject import Finding, Subject
from pchwatch.util.errors import PchwatchError
from pchwatch.util.text import printable

_NO_TIMESTAMP = ["-Xclang", "-fno-pch-timestamp"]
_VALIDATE = "-fpch-validate-input-files-content"
_NOT_CLEANED = "Switching on depend mode does not clean a cache that is already poisoned"


def examine(subject: Subject) -> Iterator[Finding]:
    cached = subject.tools.cache is not None
    if subject.tools.cache == "sccache":
        yield _through_sccache(subject)
    elif subject.tools.cache == "ccache" and subject.tools.cache_program:
        asking = (subject.tree.root, subject.command, subject.tools.cache_program)
        settings = ccache.settings(*asking)
        cached = settings.get("disable") != "true" and "pch_defines" in _sloppiness(settings)
        if settings.get("disable") != "true":
            yield from _through_ccache(subject, settings, ccache.counters(*asking))
    elif cached:
        wrapper = subject.command.cache or [*subject.command.wrappers, subject.command.compiler][0]
        raise PchwatchError(f"its command runs through {wrapper}, whose settings cannot be read")
    if subject.is_clang:
        yield from _clang_records(subject, cached)


def _through_sccache(subject: Subject) -> Finding:
    off = ["cmake", "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON", subject.tree.root]
    return Finding(
        "sccache-pch",
        "error",
        "sccache keys a PCH by its preprocessed text, which leaves out macro definitions. After an "
        "edit to a macro it serves the old PCH. No setting of sccache prevents that: build "
        "without the PCH, compile it without sccache, or use ccache in depend mode.",
        shlex.join(off) if subject.is_cmake else "# take sccache out of the PCH's compile command",
    )


def _sloppiness(settings: dict[str, str]) -> list[str]:
    return settings.get("sloppiness", "").replace(",", " ").split()


def _through_ccache(
    subject: Subject, settings: dict[str, str], counters: dict[str, int]
) -> Iterator[Finding]:
    obstacle = ccache.why_no_depend_mode(subject.command, settings)
    wanted = {"depend_mode": "true", "run_second_cpp": "true"}
    in_depend_mode = settings.get("depend_mode") == "true"
    if not in_depend_mode:  # without direct mode, depend mode would never hit
        wanted["direct_mode"] = "true"
    changes = [
        _setting(subject, key, on) for key, on in wanted.items() if settings.get(key, on) != on
    ]
    if obstacle and "-MD" in obstacle:
        changes.append(subject.adding_flags(["-MD"]))
    listing = [subject.adding_flags(["-fpch-deps"])] if _has_blind_consumer(subject) else []
    cure = shlex.join(["pchwatch", "invalidate", subject.tree.root, "--all"])
    sloppiness = _sloppiness(settings)
    if lacking := [each for each in ccache.PCH_SLOPPINESS if each not in sloppiness]:
        yield Finding(
            "pch-not-cached",
            "warning",
            f"ccache's sloppiness lacks {' and '.join(lacking)}, so it does not cache the PCH or "
            "the sources that use it. That is slow, not wrong. If the build sets "
            "CCACHE_SLOPPINESS in its own environment, run the doctor there.",
            "\n".join(
                [
                    *listing,
                    *changes,
                    _setting(subject, "sloppiness", ",".join(sloppiness + lacking)),
                ]
            ),
        )
    if "pch_defines" not in sloppiness:
        return
    if changes:
        yield Finding(
            "no-depend-mode",
            "error",
            f"ccache caches the PCH without depend mode{f' ({obstacle})' if obstacle else ''}. Two "
            "versions of a header that differ only in macros, comments or inactive code then share "
            f"one entry, and one is served for the other. {_NOT_CLEANED}: the last line does that "
            "for the present headers, and `ccache -C` for all, at the cost of a cold build.",
            "\n".join([*listing, *changes, cure]),
        )
    elif listing:
        yield Finding(
            "pch-not-in-key",
            "error",
            "In depend mode ccache does not see a .gch that GCC finds on the include path. After "
            "the PCH changes, it serves the objects that were compiled with the old one.",
            "\n".join([*listing, "# then build once from clean with CCACHE_RECACHE=1"]),
        )
    elif counters.get("preprocessed_cache_miss") or counters.get("stats_zeroed_timestamp"):
        message = f"This cache may hold entries from before depend mode. {_NOT_CLEANED}."
        yield Finding("old-entries", "note", message, cure)


def _has_blind_consumer(subject: Subject) -> bool:
    return not subject.is_clang and any(
        ccache.is_blind_to(subject.step.output, each) and "-fpch-deps" not in each.flat_arguments()
        for each in subject.consumers
    )


def _setting(subject: Subject, key: str, value: str) -> str:
    """The line that changes a setting, at the place where it would otherwise be overruled."""
    command = subject.command
    stem = {"depend_mode": "DEPEND", "direct_mode": "DIRECT", "run_second_cpp": "CPP2"}.get(key)
    variable = f"CCACHE_{stem or key.upper()}"
    if key in command.cache_settings:
        return _replace(f"{key}={command.cache_settings[key]}", f"{key}={value}")
    for name in (variable, f"CCACHE_NO{stem}"):
        if name in command.environment:
            old, new = f"{name}={command.environment[name]}", f"{variable}={'1' if stem else value}"
            return _replace(old, new)
    place = {
        n: v for n, v in command.environment.items() if n in ("CCACHE_DIR", "CCACHE_CONFIGPATH")
    }
    if directory := command.cache_settings.get("cache_dir"):
        place["CCACHE_DIR"] = directory
    prefix = "".join(f"{name}={shlex.quote(where)} " for name, where in place.items())
    program = subject.tools.cache_program or "ccache"
    return prefix + shlex.join([program, "--set-config", f"{key}={value}"])


def _replace(old: str, new: str) -> str:
    return printable(f"# in the compile command, replace {old} with {new}")


def _clang_records(subject: Subject, cached: bool) -> Iterator[Finding]:
    arguments = subject.command.flat_arguments()
    validation = [] if _VALIDATE in arguments else [_VALIDATE]
    if cached and _NO_TIMESTAMP[1] not in arguments:
        yield Finding(
            "cached-timestamps",
            "error",
            "The cached PCH holds its inputs' mtimes. When the cache serves it for the same "
            "contents with other mtimes, clang refuses it and the build fails.",
            subject.adding_flags(_NO_TIMESTAMP + validation),
        )
    elif _NO_TIMESTAMP[1] in arguments and validation:
        yield Finding(
            "no-validation",
            "warning",
            "The PCH records only its inputs' sizes, so an edit that keeps the size shows only in "
            "a deep check. With content hashes, a plain `pchwatch check` proves it stale.",
            subject.adding_flags(validation),
        )
