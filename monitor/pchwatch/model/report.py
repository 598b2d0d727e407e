"""A verdict as the JSON that `check` prints and the ledger keeps."""

from typing import Any

from pchwatch.model.evidence import Evidence
from pchwatch.model.verdict import judge

Report = dict[str, Any]


def report_of(evidence: Evidence) -> Report:
    judgement = judge(evidence)
    return {
        "path": evidence.path,
        "tree": evidence.tree,
        "compiler": evidence.compiler,
        "verdict": judgement.verdict,
        "reason": judgement.reason,
        "cause": judgement.cause,
        "impact": judgement.impact,
        "evidence": judgement.evidence,
        "fix": judgement.fix,
        "mismatches": [
            {
                "input": each.input,
                "generated": each.generated,
                "field": each.field,
                "recorded": each.recorded,
                "actual": each.actual,
            }
            for each in judgement.mismatches
        ],
    }


def wrong_report_of(evidence: Evidence) -> Report:
    """As `audit` and `status` give a wrong PCH, module or object."""
    report = report_of(evidence)
    inputs = (each["input"] for each in report["mismatches"])
    return {
        "path": evidence.path,
        "kind": evidence.kind,
        "inputs": list(dict.fromkeys(filter(None, inputs))),
        **{key: report[key] for key in ("cause", "reason", "mismatches", "fix")},
    }


def mismatch_in_words(mismatch: dict[str, Any]) -> str:
    name = mismatch["input"] or "an input"
    if mismatch["generated"]:
        name += " (generated)"
    if mismatch["field"] == "missing":
        return f"{name}: is gone"
    if mismatch["field"] == "shadowed":
        return f"{name}: now hides {mismatch['recorded']}"
    if mismatch["field"] == "new":
        return f"{name}: is found now, and was not then"
    if mismatch["field"] == "checkout":
        return f"{name}: it was built from {mismatch['recorded']} instead"
    if mismatch["field"] == "untracked":
        return f"{name}: is read by the compile, but a change to it goes unnoticed"
    if mismatch["field"] == "damaged":
        return f"{name}: is not what a compiler writes, or is not there"
    if mismatch["field"] == "processor":
        machine = mismatch["recorded"] or "another machine"
        return f"{name}: takes `native` to mean another processor than it did on {machine}"
    if mismatch["field"] == "output":
        return f"{name}: is where its profile belongs, but it names another file"
    if mismatch["field"] == "module":
        return f"{name}: is imported by it"
    if mismatch["field"] == "compiler" and mismatch["recorded"] is mismatch["actual"] is None:
        return f"{name}: is the compiler, or is used by it"
    if mismatch["field"] == "mtime" and mismatch["recorded"] is None:
        return f"{name}: was changed later"
    if mismatch["field"] == "hash":
        return f"{name}: its content differs"
    if mismatch["field"] == "macro" and mismatch["recorded"] == mismatch["actual"]:  # both masked
        return f"{name}: macro `{mismatch['actual']}` changed"
    recorded, actual = (
        "undefined" if value is None else f"`{value}`" if isinstance(value, str) else value
        for value in (mismatch["recorded"], mismatch["actual"])
    )
    return f"{name}: {mismatch['field']} was {recorded}, now {actual}"


def in_one_line(report: Report) -> str:
    """All but the verdict and the path."""
    words = str(report["reason"])
    if report["cause"]:
        words = f"{report['cause']}, {report['impact']}: {words}"
    if report["mismatches"]:
        words += f"; {mismatch_in_words(report['mismatches'][0])}"
    return words
