"""What `pchwatch run` tells the hub: its trees whenever they change, and at the end its build."""

import os
import time
from collections.abc import Callable, Sequence

from pchwatch.builds.base import Tree
from pchwatch.builds.ci import job_in
from pchwatch.builds.worker import identify
from pchwatch.checks.observation import Observation
from pchwatch.hub_client.once import send_build, send_once
from pchwatch.ledger.statedir import agent_reports_from
from pchwatch.model.details import Details
from pchwatch.model.outcome import Outcome
from pchwatch.model.settings import AgentSettings
from pchwatch.model.state import CacheUse
from pchwatch.protocol import codec, wire
from pchwatch.protocol.builds import BuildReport, PipelineBuild, fitted, web_address
from pchwatch.util.errors import PchwatchError
from pchwatch.workflows.session import Session


class HubReport:
    """A build is counted once: by the hub, or else in the totals of a ledger that has an agent."""

    def __init__(
        self, config: AgentSettings, session: Session, tell: Callable[[str], None]
    ) -> None:
        self._config = config
        self._session = session
        self._tell = tell
        self._is_in_totals = agent_reports_from(config.state_dir)
        self._has_failed = False

    def send_trees(self, pchs: Sequence[Observation], audited: Sequence[Tree]) -> None:
        if self._has_failed or not (pchs or audited):
            return
        session, details = self._session, None
        state = session.state_of(pchs, audited, self._config.worker, self._config.owner)
        if self._is_in_totals:
            details = Details(session.ledger.lost_hits.recent(session.builder))
        else:
            state = state._replace(trees=tuple(e._replace(use=CacheUse()) for e in state.trees))
        try:
            send_once(self._config, state, details)
        except PchwatchError as error:
            self._give_up(error)

    def send_build(self, outcome: Outcome, root: str, started_at: float) -> str | None:
        """Returns the address of its page."""
        if self._has_failed:
            return None
        worker, owner = identify([root], self._config.worker, self._config.owner)
        report = BuildReport(
            wire.SCHEMA,
            time.time(),
            self._build(outcome, root, started_at),
            outcome.as_use(),
            owner[: wire.MAX_LABEL],
            self._session.ledger.lost_hits.last_id(),
            self._is_in_totals,
        )
        try:
            return send_build(self._config, worker, report)
        except PchwatchError as error:
            self._give_up(error)
            return None

    def _build(self, outcome: Outcome, root: str, started_at: float) -> PipelineBuild:
        config, job = self._config, job_in(os.environ)
        if (url := config.build_url or job.url) and not web_address(url):
            self._tell("the job's link is left out, since it is no http or https address")
        about = {
            "id": os.urandom(8).hex(),
            "project": config.project or job.project,
            "builder": self._session.builder(root),
            "branch": config.branch or job.branch,
            "commit": config.commit or job.commit,
            "url": web_address(url),
            "started_at": started_at,
            "seconds": round(max(time.time() - started_at, 0), 3),
            "wrong_count": len(outcome.wrong),
            "avoidable_seconds": sum(e.seconds for e in outcome.losses.causes if e.avoidable),
        }
        return fitted(codec.from_data(PipelineBuild, codec.to_data(outcome.as_report() | about)))

    def _give_up(self, error: PchwatchError) -> None:
        self._has_failed = True
        self._tell(f"not reported to the hub: {error}")
