"""How `doctor --fix` reaches one of ccache's settings files. `Editor` says what each part is."""

import os
import re
from collections.abc import Mapping

from pchwatch.caches.ccache import logs as ccache_logs
from pchwatch.caches.ccache.asked import Asked
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.util.errors import CannotRun
from pchwatch.util.files import read_if_present

_COMPILE_SECONDS = 60


class CcacheEditor:
    def __init__(self, asked: Asked, places: Mapping[str, str]) -> None:
        """`places` are the variables that lead ccache to the file."""
        self._asked, self._places = asked, places

    def file(self) -> str:
        printed = self._asked.ask("--show-stats", "--verbose", variables=self._places)
        if not (found := re.search(r"(?m)^Config file: +(.+)$", printed)):
            raise CannotRun("ccache does not say where its settings are")
        return os.path.join(self._asked.command.cwd, found[1])

    def set_in(self, file: str, key: str, value: str) -> None:
        setting = f"{key}={value.replace('$', '$$')}"
        self._asked.ask("--set-config", setting, variables={"CCACHE_CONFIGPATH": file})

    def try_compile(self, scratch: str) -> None:
        command, source, log = self._asked.command, f"{scratch}/trial.c", f"{scratch}/trial.log"
        with open(source, "x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write("int trial;\n")
        unseen = {"CCACHE_READONLY": "1", "CCACHE_NOSTATS": "1", "CCACHE_STATSLOG": ""}
        unseen |= {"CCACHE_LOGFILE": log, "CCACHE_TEMPDIR": scratch}
        opposites = dict.fromkeys(("CCACHE_NOREADONLY", "CCACHE_STATS"))
        settings = map("=".join, command.cache_settings.items())
        words = [self._asked.program or "ccache", *settings, self._compiler()]
        done = run_for_tree(
            self._asked.root,
            [*words, "-c", source, "-o", f"{scratch}/trial.o"],
            command.cwd,
            {**command.variables, **opposites, **unseen},
            time_limit(_COMPILE_SECONDS),
        )
        if done.status:
            raise CannotRun(f"a trial compile failed: {done.complaint}")
        call = ccache_logs.CcacheLogs().call_in(read_if_present(log) or b"")
        if not call or not (call.key or call.entry):
            raise CannotRun("ccache could not look a trial compile up")

    def _compiler(self) -> str:
        """By its bare name if ccache poses as it, since ccache will not run itself."""
        command = self._asked.command
        behind = os.path.realpath(os.path.join(command.cwd, command.compiler))
        is_posed = os.path.basename(behind) == "ccache"
        return os.path.basename(command.compiler) if is_posed else command.compiler
