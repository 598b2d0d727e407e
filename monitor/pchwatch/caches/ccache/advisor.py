"""All of the doctor's advice on ccache: that of `advice`, and that of `loose`."""

from collections.abc import Iterable

from pchwatch.caches.base import Workload
from pchwatch.caches.ccache.advice import Advice
from pchwatch.caches.ccache.loose import LooseSettings
from pchwatch.model.findings import Finding


class CcacheAdvisor(Advice):
    def on_settings(self, work: Workload) -> Iterable[Finding]:
        return LooseSettings(self._asked, self, work).findings()
