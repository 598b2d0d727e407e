"""Carry any file through ccache's remote store, with the user's own back end and credentials.

ccache is given a script as its compiler. The text that this prints as the preprocessed source is
the key, and the object that it writes is the file.
"""

import os

from pchwatch.caches.ccache import frozen
from pchwatch.caches.ccache.asked import Asked
from pchwatch.formats import ccache_stores
from pchwatch.formats.ccache_variables import variables_for_all
from pchwatch.system.process import run_for_tree, time_limit
from pchwatch.system.scratch import scratch_directory
from pchwatch.system.users import other_owner
from pchwatch.util.errors import PchwatchError
from pchwatch.util.files import read_at_most, read_if_present
from pchwatch.util.masking import store_names

_COMPILER = """\
#!/bin/sh
for word; do [ "$word" = -E ] && mode=key; [ "$before" = -o ] && out=$word; before=$word; done
[ "$mode" = key ] || exec cp payload "$out"
[ "$out" ] && exec cp key.c "$out"
exec cat key.c
"""
# Nothing that the user has set may enter the key, run another program, or touch the local cache.
_SETTINGS = {
    **dict.fromkeys(("direct_mode", "depend_mode", "hash_dir", "stats", "debug"), "false"),
    **dict.fromkeys(("hard_link", "file_clone", "reshare", "read_only_direct"), "false"),
    **dict.fromkeys(("prefix_command", "prefix_command_cpp", "extra_files_to_hash"), ""),
    **dict.fromkeys(("base_dir", "path", "stats_log", "ignore_options", "cpp_extension"), ""),
    "namespace": "",
    **dict.fromkeys(("remote_only", "run_second_cpp"), "true"),
    "keep_comments_cpp": "false",
    "compiler_check": "string:pchwatch",
    "compiler_type": "gcc",
    "sloppiness": "locale",
}
_IN_THE_KEY = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH", "GCC_COLORS"),
    *("OBJCPLUS_INCLUDE_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "SOURCE_DATE_EPOCH"),
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET"),
)
_SECONDS = 30


class CcacheCarrier:
    def __init__(self, asked: Asked) -> None:
        self._asked = asked
        # Whose rights it runs with. A tree of our own may be gone by the time that it does.
        self._root = asked.root if asked.root and other_owner(asked.root) else None
        self.directory = os.path.join(asked.command.cwd, asked.value("cache_dir"))
        is_read_only = asked.is_on("read_only") or asked.is_on("read_only_direct")
        self.is_writable = not is_read_only
        self.has_remote = bool(asked.value("remote_storage"))

    def fetch(self, key: str, limit: int) -> bytes | None:
        return self._carry(key, None, limit)

    def store(self, key: str, data: bytes) -> None:
        self._carry(key, data, len(data))

    def _carry(self, key: str, data: bytes | None, limit: int) -> bytes | None:
        if not self.has_remote or frozen.is_frozen(self._asked):
            return None
        try:
            with scratch_directory(self._root) as scratch:
                self._run(scratch, key, data)
                frozen.note_log(self._asked, logged := read_if_present(f"{scratch}/log") or b"")
                if os.path.isfile(made := f"{scratch}/carried.o"):
                    return read_at_most(made, limit)
                stores = store_names(self._asked.value("remote_storage"))
                return b"" if any(e.misses for e in ccache_stores.uses_in(logged, stores)) else None
        except (PchwatchError, OSError):
            self.has_remote = False
            return None

    def _run(self, scratch: str, key: str, data: bytes | None) -> None:
        asked, compiler = self._asked, f"{scratch}/carrier"
        files = {"carrier": _COMPILER.encode(), "key.c": f"{key}\n".encode()}
        for name, content in (files | ({"payload": data} if data else {})).items():
            with open(f"{scratch}/{name}", "xb") as file:
                os.fchmod(file.fileno(), 0o755)
                file.write(content)
        mode = {"recache": str(bool(data)).lower(), "read_only": str(not data).lower()}
        places = {"compiler": compiler, "log_file": f"{scratch}/log", "temporary_dir": scratch}
        given = {**asked.command.cache_settings, "cache_dir": self.directory}
        variables = variables_for_all({**given, **_SETTINGS, **mode, **places})
        variables = {**asked.command.variables, **dict.fromkeys(_IN_THE_KEY), **variables}
        words = [str(asked.program), compiler, "-c", "key.c", "-o", "carried.o"]
        run_for_tree(self._root, words, scratch, variables, time_limit(_SECONDS))
