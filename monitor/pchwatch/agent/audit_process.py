"""One audit for the agent. In a process of its own, a large tree's memory is given back after it.

The request is the only argument, and the answer goes to standard output. Both are JSON.
"""

import math
import os
import sys
import time

from pchwatch.agent.audit_messages import Answer, Request
from pchwatch.builds.activity import running_build
from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.discover import select
from pchwatch.checks.audit import Scope
from pchwatch.ledger.statedir import open_ledger
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.verdict import judge
from pchwatch.protocol import codec
from pchwatch.repair.guard import TreeBusy, Turn
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.workflows.auditing import TreeAudit
from pchwatch.workflows.session import Session

_PROOFS_LAST_SECONDS = 24 * 3600
_SHOWN = 10


def answer(request: Request) -> Answer:
    root = request.root
    session = Session(open_ledger(request.state_dir), request.builder, keep_records=False)
    found = select(root, session.ledger.builds.recorded_pchs())
    if any(place == root for place, _ in found.problems):
        return Answer()  # the agent says that itself
    tree = with_plain_trees([each for each, _ in found.trees if each.root == root], [root])[0]
    scope = Scope(
        until=time.monotonic() + request.seconds if request.seconds else 0,
        only=request.only,
        trusts_compiles_since=-math.inf,
        trusts_proofs_since=time.time() - _PROOFS_LAST_SECONDS,
        background=True,
        gives_way=lambda: running_build(root) is not None,
    )
    audit = TreeAudit(session, tree, scope, lambda _: None)
    trouble, is_busy = session.ledger.database.trouble, False
    if faults := [each for each in audit.to_repair() if each.kind != "pch"]:
        is_busy = any(each.in_flux for each in faults)
    if faults and request.repair:
        try:
            with Turn() as turn:
                audit.settle(turn)
                audit.repair_units()
            is_busy = any(each.outcome == "deferred" for each in audit.repairs.values())
        except TreeBusy:
            is_busy = True
        except PchwatchError as error:
            trouble = describe(error)
    wrong = [f"{e.path}: {in_one_line(report_of(e))}" for e in audit.wrong if e.kind != "pch"]
    repairs = tuple(audit.repairs.values())
    undecided = dict.fromkeys(
        set(request.only) - set(audit.artefacts), "it is not built at present"
    )
    undecided |= {e.path: judge(e).reason for e in audit.undecided if e.path in request.only}
    return Answer(tuple(wrong[:_SHOWN]), repairs, audit.audit.has_more, is_busy, trouble, undecided)


def main() -> None:
    try:
        found = answer(codec.loads(Request, os.fsencode(sys.argv[1])))
    except (PchwatchError, OSError) as error:
        found = Answer(trouble=describe(error))
    sys.stdout.buffer.write(codec.dumps(found))


if __name__ == "__main__":
    main()
