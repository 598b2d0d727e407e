"""The doctor's advice on sccache."""

from collections.abc import Iterator, Sequence

from pchwatch.caches.base import Advisor, Hole, Usage
from pchwatch.model.findings import Finding, Project


class Advice(Advisor):
    def on_pchs(self, usage: Usage, project: Project) -> Iterator[Finding]:
        yield Finding(
            "sccache-pch",
            "error",
            "sccache keys a PCH by its preprocessed text, which leaves out macro definitions. "
            "After an edit to a macro it serves the old PCH. No setting of sccache prevents that: "
            "build without the PCH, compile it without sccache, or use ccache in depend mode.",
            project.disabling_pchs() or "# take sccache out of the PCH's compile command",
        )

    def closing(self, hole: Hole, files: Sequence[str]) -> str | None:
        variables = self._command.variables
        if hole == "new-header":
            is_off = (variables.get("SCCACHE_DIRECT") or "").lower() in ("false", "off", "0")
            return None if is_off else "# or start sccache's server with SCCACHE_DIRECT=false"
        if hole == "module":
            return ""
        if variables.get("SCCACHE_EXTRAFILES"):
            return None
        return "# list the files that it misses, by absolute path, in SCCACHE_EXTRAFILES"
