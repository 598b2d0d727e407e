"""What an agent of an earlier release has sent, or spooled, may hold secrets. Pure."""

from pchwatch.model.details import Advice, Diagnosis
from pchwatch.model.evidence import Difference
from pchwatch.util.masking import masked_definition, masked_message, masked_text


def masked_mismatch(mismatch: Difference) -> Difference:
    recorded, actual = (
        masked_definition(each) if isinstance(each, str) else each
        for each in (mismatch.recorded, mismatch.actual)
    )
    return mismatch._replace(recorded=recorded, actual=actual)


def masked_diagnosis(diagnosis: Diagnosis) -> Diagnosis:
    return diagnosis._replace(findings=tuple(map(_masked_advice, diagnosis.findings)))


def _masked_advice(advice: Advice) -> Advice:
    """A command with stars in it could do harm, so that fix is left to the doctor itself."""
    mask = masked_message if advice.id == "flag-mismatch" else masked_text
    is_whole = masked_text(advice.fix or "") == (advice.fix or "")
    return advice._replace(message=mask(advice.message), fix=advice.fix if is_whole else None)
