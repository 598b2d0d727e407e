"""Log text that several test modules share."""

from pchwatch.triage.reading import triage
from pchwatch.triage.report import Finding

HEADER = "/srv/ci/build/gen/Ops.inc"
PCH = "/srv/ci/build/CMakeFiles/core.dir/cmake_pch.hxx.pch"
STALE_ERROR = (
    f"fatal error: file '{HEADER}' has been modified since the precompiled header '{PCH}' "
    "was built: size changed (was 900, now 912)"
)
STALE = f"""\
FAILED: CMakeFiles/core.dir/a.cpp.o
{STALE_ERROR}
note: please rebuild precompiled file '{PCH}'
1 error generated.
"""
STALE_FINDING = Finding("input-changed", PCH, HEADER, "size", 900, 912)


def read(log):
    return triage([log.encode() if isinstance(log, str) else log])
