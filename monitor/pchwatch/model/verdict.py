"""Evidence -> verdict. Pure: the agent and the hub call the same function."""

import shlex
from typing import Literal, NamedTuple, get_args

from pchwatch.model.evidence import DEEP_OUTCOMES, FIELDS, STRENGTHS, Difference, Evidence, Strength
from pchwatch.util.files import hash_words

Verdict = Literal["fresh", "pending", "stale", "suspect", "unknown"]
Impact = Literal["breaks", "harmless", "undetermined"]
Cause = Literal[
    "poisoned-cache",
    "mtime",
    "missing-dependency",
    "toolchain-change",
    "moved-tree",
    "edited-during-build",
    "shadowed-header",
    "new-header",
    "other-checkout",
    "untracked-input",
    "stale-module",
    "damaged-output",
    "unexplained",
]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
IMPACTS: tuple[Impact, ...] = get_args(Impact)

_STALE_BECAUSE: dict[Cause, str] = {
    "poisoned-cache": "the compiler cache served a PCH that was built from other inputs",
    "mtime": "an input was replaced or touched without becoming newer than the PCH",
    "missing-dependency": "an input changed, and the build does not know that the PCH needs it",
    "toolchain-change": "the compiler or its headers changed after the PCH was built",
    "moved-tree": "the PCH names files that are no longer where it was built",
    "edited-during-build": "an input changed while the PCH compiled, or the PCH was copied in",
    "shadowed-header": "a header earlier on the search path now hides one that the PCH holds",
    "new-header": "a header that the PCH's compile did not find now exists",
    "other-checkout": "the PCH was built from the files of another checkout",
}
_CAUSE_OF_FIELD: dict[str, Cause] = {
    "compiler": "toolchain-change",
    "checkout": "other-checkout",
    "shadowed": "shadowed-header",
    "new": "new-header",
}
# For an object or a module. The first field that a difference has gives the cause.
_WRONG_BECAUSE: dict[str, tuple[Cause, str]] = {
    "damaged": ("damaged-output", "an output of its compile is missing, or is no object at all"),
    "checkout": ("other-checkout", "it was compiled from the files of another checkout"),
    "shadowed": ("shadowed-header", "a new header hides one that it was compiled with"),
    "new": ("new-header", "a header that its compile did not find now exists"),
    "untracked": ("untracked-input", "it depends on a file that the cache or the build overlooks"),
    "missing": ("untracked-input", "it was compiled with a header that has since been removed"),
    "module": ("stale-module", "it was compiled against another version of a module"),
    "output": ("untracked-input", "it was compiled for another target or directory"),
    "mtime": ("mtime", "an input changed without becoming newer than it"),
    "processor": ("toolchain-change", "it was compiled for another machine's processor"),
    "compiler": ("toolchain-change", "its compiler, or a file that the compiler uses, has changed"),
}
_OF_EACH_FILE = ("damaged", "checkout", "output")  # fields whose input is the compile's own
_UNEXPLAINED: tuple[Cause, str] = ("unexplained", "a fresh compile gives other code or data")
_FRESH_BECAUSE: dict[Strength, str] = {
    "content": "contents match",
    "size+mtime": "sizes and mtimes match",
    "size": "sizes match, content unverified",
}


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str
    evidence: Strength | None = None
    cause: Cause | None = None
    impact: Impact | None = None
    fix: str | None = None
    mismatches: tuple[Difference, ...] = ()
    cache_in_doubt: bool = False


def judge(evidence: Evidence) -> Judgement:
    judgement = _of_the_file(evidence)
    if judgement.verdict == "fresh" and evidence.proof_plan and not rests_on_content(evidence):
        return _unproven(evidence, judgement)
    if judgement.verdict == "fresh" and evidence.cache_doubt:
        reason = f"{judgement.reason}, but its repair is not proven to have cured the cache"
        return judgement._replace(
            reason=reason,
            fix=_cure_of(evidence),
            cache_in_doubt=True,
        )
    return judgement


def without_plan(evidence: Evidence) -> Evidence:
    """It is then fresh as far as its own records go."""
    return evidence._replace(proof_plan=None)


def _unproven(evidence: Evidence, so_far: Judgement) -> Judgement:
    if evidence.proof_plan == "due" and evidence.deep is None:
        return Judgement("pending", f"{so_far.reason}; a deep check is due", so_far.evidence)
    why = evidence.deep.reason if evidence.deep else "deep checks are turned off"
    return Judgement("unknown", f"{so_far.reason}; {why}", so_far.evidence)


def _of_the_file(evidence: Evidence) -> Judgement:
    deep = evidence.deep
    if evidence.in_flux:
        return Judgement("pending", "it or an input is being written")
    if evidence.error:
        return Judgement("unknown", evidence.error)
    if evidence.rebuild:
        return Judgement("pending", f"the next build remakes it: {evidence.rebuild}")
    if evidence.recorded is None:
        return Judgement("unknown", "it holds no record of its inputs")
    if evidence.differences or (deep and deep.outcome == "differs"):
        return _stale(_with_habits(evidence)) if evidence.kind == "pch" else _wrong(evidence)
    if evidence.recorded not in STRENGTHS or (deep and deep.outcome not in DEEP_OUTCOMES):
        return Judgement("unknown", "its evidence is of a kind that only a newer pchwatch knows")
    if deep and deep.outcome == "same":
        return Judgement("fresh", deep.reason or "it matches a fresh compile", "content")
    if evidence.seen_with_other_inputs and not _content_is_bound_to_paths(_with_habits(evidence)):
        return _suspect(evidence)
    if deep and evidence.recorded == "size":
        return Judgement("unknown", f"sizes match, but {deep.reason}", "size")
    reason = _FRESH_BECAUSE[evidence.recorded]
    if evidence.unlisted_count:
        reason += f"; {evidence.unlisted_count} of the files that it read are unverified"
    return Judgement("fresh", reason, evidence.recorded)


def is_unsettled(judgement: Judgement) -> bool:
    """Whether there are signs of a fault that a proof could confirm or weigh."""
    return judgement.verdict == "suspect" or judgement.impact == "undetermined"


def proof_can_tell_more(evidence: Evidence) -> bool:
    if evidence.deep:
        return evidence.deep.outcome == "inconclusive"
    return judge(evidence).verdict == "fresh" or is_unsettled(judge(evidence))


def is_unverified(evidence: Evidence) -> bool:
    """Whether it is fresh, but for the content of some inputs, which a proof would compare."""
    is_open = evidence.deep is None and not rests_on_content(evidence)
    return is_open and judge(evidence).verdict == "fresh"


def rests_on_content(evidence: Evidence) -> bool:
    """Whether a verdict of fresh has had the content of every input compared."""
    is_proven = evidence.deep is not None and evidence.deep.outcome == "same"
    return is_proven or (
        _of_the_file(evidence).evidence == "content" and not evidence.unlisted_count
    )


def proof_could_object(evidence: Evidence) -> bool:
    """An earlier result counts, unless some inputs are unlisted and so may have changed since."""
    if judge(evidence).verdict != "fresh":
        return False
    is_bound = _content_is_bound_to_paths(_with_habits(evidence))
    return bool(evidence.unlisted_count) or not (evidence.deep or is_bound)


def closes_incident(proven_by: Strength | None, judgement: Judgement) -> bool:
    """A mended tree is not enough: the next clean build gets what the cache holds."""
    is_proven = judgement.verdict == "fresh" and not is_too_weak(proven_by, judgement)
    return is_proven and not judgement.cache_in_doubt


def is_too_weak(proven_by: Strength | None, judgement: Judgement) -> bool:
    """Sizes matched all along in a fault that took content to prove, so they cannot end it."""
    return judgement.verdict == "fresh" and proven_by == "content" and judgement.evidence == "size"


def _with_habits(evidence: Evidence) -> Evidence:
    """The first release stored and sent the names of the tools, not their habits."""
    is_clang = evidence.compiler == "clang"
    by_name = {
        "paths_recorded": is_clang,
        "rejects_changed_inputs": is_clang,
        "keyed_by_text": evidence.cache in ("ccache", "sccache"),
    }
    missing = {name: value for name, value in by_name.items() if getattr(evidence, name) is None}
    return evidence._replace(**missing)  # type: ignore[arg-type]


def _content_is_bound_to_paths(evidence: Evidence) -> bool:
    # A record with no paths misses two headers that swap contents.
    return evidence.recorded == "content" and bool(evidence.paths_recorded)


def _suspect(evidence: Evidence) -> Judgement:
    reason = "the same PCH bytes were seen before with other inputs"
    fix = shlex.join(["pchwatch", "check", "--deep", evidence.path])
    if evidence.deep:
        reason, fix = f"{reason}, and {evidence.deep.reason}", cure(evidence.tree, evidence.path)
    changed = evidence.changed_since_seen
    return Judgement("suspect", reason, evidence.recorded, fix=fix, mismatches=changed)


def _stale(evidence: Evidence) -> Judgement:
    mismatches = evidence.differences + (evidence.deep.differences if evidence.deep else ())
    mismatches = mismatches or evidence.changed_since_seen
    cause = _cause(evidence, mismatches)
    return Judgement(
        "stale",
        _STALE_BECAUSE[cause],
        _strength_shown(evidence),
        cause,
        _impact(evidence, cause, mismatches),
        cure(evidence.tree, evidence.path),
        mismatches,
    )


def _wrong(evidence: Evidence) -> Judgement:
    """Only a compile accuses an object or a module, and that has shown other code or data."""
    mismatches = evidence.deep.differences if evidence.deep else ()
    fields: set[str] = {each.field for each in mismatches}
    cause, reason = next((_WRONG_BECAUSE[f] for f in _WRONG_BECAUSE if f in fields), _UNEXPLAINED)
    fix = _cure_of(evidence)
    return Judgement("stale", reason, "content", cause, "breaks", fix, mismatches)


def fault_of(evidence: Evidence) -> str:
    """A name that wrong objects and modules share if one thing has made them wrong."""
    mismatches = evidence.deep.differences if evidence.deep else ()
    field = next((name for name in _WRONG_BECAUSE if any(e.field == name for e in mismatches)), "")
    inputs = (e.input or "" for e in mismatches if e.field == field and field not in _OF_EACH_FILE)
    return hash_words([field, ascii(min(inputs, default=""))])[:16]


def _strength_shown(evidence: Evidence) -> Strength:
    """The weakest kind of evidence that shows the fault, and so can later show it gone."""
    fields = {difference.field for difference in evidence.differences}
    if evidence.rejects_changed_inputs and fields & {"size", "missing", "compiler"}:
        return "size"
    if fields & {"shadowed", "new", "checkout"}:  # any look shows these, and so shows them gone
        return "size"
    return "size+mtime" if fields == {"mtime"} else "content"


def _cause(evidence: Evidence, mismatches: tuple[Difference, ...]) -> Cause:
    later = [each for each in mismatches if each.changed_later]
    for field, cause in _CAUSE_OF_FIELD.items():
        if any(each.field == field for each in mismatches):
            return cause
    if any(each.field == "missing" and not each.system for each in mismatches):
        return "moved-tree"
    if any(each.system and (each.changed_later or each.field == "missing") for each in mismatches):
        return "toolchain-change"
    if any(not each.tracked for each in later):
        return "missing-dependency"
    if later or (mismatches and all(each.field == "mtime" for each in mismatches)):
        return "mtime"
    return "poisoned-cache" if evidence.cache else "edited-during-build"


def _impact(evidence: Evidence, cause: Cause, mismatches: tuple[Difference, ...]) -> Impact:
    fields = {difference.field for difference in mismatches}
    excused: Impact = "harmless" if fields <= set(FIELDS) else "undetermined"
    if "compiler" in fields:
        # A compiler that goes on without the PCH reads the header itself: slower, but right.
        return "breaks" if evidence.rejection_is_error else excused
    if evidence.rejects_changed_inputs and fields & {"size", "mtime", "missing"}:
        return "breaks"  # it refuses the PCH as soon as a source needs that header
    deep = evidence.deep
    if (deep and deep.macros_differ) or evidence.once_only_differs:
        return "breaks"
    if fields == {"checkout"} and evidence.is_twin:
        return "harmless"
    # A cache that keys by preprocessed text confuses two PCHs only if macros are all that can
    # differ. In every other case the declarations may differ too.
    keyed_by_text = cause == "poisoned-cache" and evidence.keyed_by_text
    if keyed_by_text and deep and deep.macros_differ is False and not deep.keyed_by_old_pch:
        return excused
    return "undetermined"


def _cure_of(evidence: Evidence) -> str:
    files = evidence.fault.files if evidence.fault else 1
    return cure(evidence.tree, evidence.path, evidence.kind, files)


def cure(tree: str | None, path: str, kind: str = "pch", files: int = 1) -> str:
    if tree is None:
        return shlex.join(["rm", "--", path])
    if kind != "pch":
        only = ["--only", path] if files == 1 else []
        return shlex.join(["pchwatch", "audit", tree, "--repair", *only])
    return shlex.join(["pchwatch", "invalidate", tree, "--pch", path])
