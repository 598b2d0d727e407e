"""One audit or cure for the agent. In a process of its own, its memory is given back after it.

The request is the only argument, and the answer goes to standard output. Both are JSON.
"""

import math
import os
import sys
import time

from pchwatch.agent.child_messages import Answer, Request
from pchwatch.builds.activity import running_build
from pchwatch.builds.audited import with_plain_trees
from pchwatch.builds.discover import select
from pchwatch.checks.observation import Observation
from pchwatch.checks.scope import Scope
from pchwatch.ledger.statedir import open_ledger
from pchwatch.model.report import in_one_line, report_of
from pchwatch.model.verdict import judge, proof_could_object
from pchwatch.protocol import codec
from pchwatch.repair.guard import TreeBusy, Turn
from pchwatch.system.signals import ToldToEnd, interrupt_when_told_to_end
from pchwatch.util.errors import PchwatchError, describe
from pchwatch.workflows.cure import Cure
from pchwatch.workflows.examine import Examination, may_be_wrong
from pchwatch.workflows.session import Session

_PROOFS_LAST_SECONDS = 24 * 3600
_SHOWN = 10


def answer(request: Request) -> Answer:
    session = Session(
        open_ledger(request.state_dir), request.builder, False, request.shares_receipts
    )
    if (found := _examination(session, request)) is None:
        return Answer()  # the agent says itself that the tree cannot be read

    def is_wanted(each: Observation) -> bool:
        is_ours = each.is_pch == bool(request.pchs) and each.path not in request.spared
        is_needed = request.is_forced or found.needs_cure(each) or may_be_wrong(each)
        return request.may_repair and is_ours and is_needed

    def choose() -> list[Observation]:
        return [each for each in found.observations if is_wanted(each) and not may_be_wrong(each)]

    cure = Cure(found, choose)
    trouble, is_busy = session.ledger.database.trouble, any(map(may_be_wrong, found.observations))
    if request.pchs or any(map(is_wanted, found.observations)):
        try:
            with Turn() as turn:
                cure.carry_out(turn)
            is_busy = False
        except TreeBusy:
            is_busy = True
        except PchwatchError as error:
            trouble = describe(error)
    wrong = [f"{e.path}: {in_one_line(report_of(e))}" for e in found.wrong if e.kind != "pch"]
    unbuilt = {*request.pchs, *request.objects} - {*found.pchs, *found.artefacts}
    undecided = dict.fromkeys(unbuilt, "it is not built at present")
    undecided |= {e.path: judge(e).reason for e in found.undecided if e.path in request.objects}
    return Answer(
        tuple(wrong[:_SHOWN]),
        tuple(cure.results.values()),
        tuple(sorted(found.unfinished)),
        bool(found.audit and found.audit.has_more),
        is_busy,
        trouble,
        undecided,
    )


def _examination(session: Session, request: Request) -> Examination | None:
    root = request.root
    selection = select(root, session.ledger.builds.recorded_pchs())
    if any(place == root for place, _ in selection.problems):
        return None
    tree = with_plain_trees([each for each, _ in selection.trees if each.root == root], [root])[0]

    def wants_proof(pch: Observation) -> bool:
        """The proof that made the agent ask may not have reached the ledger."""
        is_open = proof_could_object(pch.evidence) or session.is_in_doubt(pch)
        return is_open and request.may_repair and not request.is_forced

    if request.pchs:  # the cure looks at them once it has its turn
        return Examination(session, tree, lambda _: None, request.pchs, wants_proof)
    scope = Scope(
        until=time.monotonic() + request.seconds if request.seconds else 0,
        only=request.objects,
        trusts_compiles_since=-math.inf,
        trusts_proofs_since=time.time() - _PROOFS_LAST_SECONDS,
        background=True,
        gives_way=lambda: running_build(root) is not None,
    )
    found = Examination(session, tree, lambda _: None).look_at_pchs().audit_all(scope)
    found.keep_receipts()
    return found


def main() -> None:
    interrupt_when_told_to_end()
    try:
        found = answer(codec.loads(Request, os.fsencode(sys.argv[1])))
    except ToldToEnd:
        found = Answer(is_busy=True)
    except (PchwatchError, OSError) as error:
        found = Answer(trouble=describe(error))
    sys.stdout.buffer.write(codec.dumps(found))


if __name__ == "__main__":
    main()
