"""The doctor's advice on sccache."""

import os
import shlex
from collections.abc import Iterator, Sequence

from pchwatch.caches.base import Advisor, Hole, Usage, Wasted
from pchwatch.caches.sccache.lookup import fix_for_size
from pchwatch.caches.sccache.server import Server
from pchwatch.caches.sccache.settings import settings_of
from pchwatch.model.command import CompileCommand
from pchwatch.model.findings import Finding, Project
from pchwatch.model.misses import CacheSize


class Advice(Advisor):
    def __init__(self, command: CompileCommand, server: Server) -> None:
        super().__init__(command)
        self._server = server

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
            return "export SCCACHE_DIRECT=false" if self._may_skip_the_preprocessor() else None
        if hole == "module":
            return ""
        listed = list(filter(None, (variables.get("SCCACHE_EXTRAFILES") or "").split(os.pathsep)))
        known = set(map(os.path.realpath, listed))
        named = () if hole == "assembler" else files  # there they are the sources that read some
        missing = [each for each in named if os.path.realpath(each) not in known]
        if missing:
            return f"export SCCACHE_EXTRAFILES={shlex.quote(os.pathsep.join([*listed, *missing]))}"
        unnamed = "# list the files that it misses, by absolute path, in SCCACHE_EXTRAFILES"
        return None if listed else unnamed

    def on_hits(self, wasted: Wasted) -> Iterator[Finding]:
        limit = settings_of(self._server.environment()).limit_bytes
        size = CacheSize("", wasted.used_bytes, limit, wasted.evicted)
        if limit and size.is_large_enough is False:
            yield Finding(
                "cache-too-small", "warning", size.in_words, fix_for_size(size.used_bytes)
            )

    def _may_skip_the_preprocessor(self) -> bool:
        """It does so only on a disk, and the variable of the call or the server turns that off."""
        of_the_server = self._server.environment()
        given = (
            each.get("SCCACHE_DIRECT") or "" for each in (self._command.variables, of_the_server)
        )
        is_off = any(each.lower() in ("false", "off", "0") for each in given)
        return not is_off and settings_of(of_the_server).limit_bytes is not None
