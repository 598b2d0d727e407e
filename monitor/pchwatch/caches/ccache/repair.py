"""How one of ccache's entries is overwritten, and how that is proven to be the build's own."""

import contextlib
import os
from collections.abc import Mapping

from pchwatch.caches.base import (
    NotThere,
    Overwriter,
    Overwritten,
    Replay,
    Usage,
)
from pchwatch.caches.ccache import frozen
from pchwatch.caches.ccache.asked import (
    Asked,
    value_in,
    why_no_depend_mode,
)
from pchwatch.caches.ccache.logs import compile_in
from pchwatch.formats import ccache_log
from pchwatch.formats.ccache_log import Settings
from pchwatch.formats.ccache_variables import variables_for_all
from pchwatch.model.record import Compile
from pchwatch.util.errors import RECORD_IT
from pchwatch.util.files import read_if_present
from pchwatch.util.masking import store_names

_NEVER_CACHED = "unsupported_source_language"  # whatever the settings
_NOT_HELD = (
    "the cache reached from here did not hold that {}, so the build has another cache, locale "
    f"or settings; {RECORD_IT}"
)
_OTHER_KEY = (
    "ccache gives this command another key here than it did in the build, so the build's locale "
    "or compiler differs; repair it with `pchwatch run`, from inside the build's environment"
)
_NOT_TAKEN = "it is read-only or unreachable"
_FIRST_TO_DELETE_SAFELY = (4, 10)


class Overwriting(Overwriter):
    def __init__(self, asked: Asked) -> None:
        self._asked, self.command, self.program = asked, asked.command, asked.program
        self._stores = " ".join(store_names(asked.value("remote_storage")))

    def steps(self, usage: Usage) -> list[str]:
        asking = "ask the cache for it, to learn whether this is the build's cache"
        storing = f"run: {self._command_with(_storing(self._asked.settings, usage))}"
        return [storing] if usage.recorded and usage.recorded.key else [asking, storing]

    def overwrite(self, replay: Replay, usage: Usage) -> Overwritten:
        if too_old := self._asked.why_too_old():
            replay.run(self._command_with({"recache": "true"}))
            return Overwritten(too_old)
        key, settings = usage.recorded and usage.recorded.key, self._asked.settings
        is_the_builds = bool(usage.recorded and usage.recorded.result == "uncacheable")
        if not key and not is_the_builds:
            served, asked = self._replay(replay, {"read_only": "true"})
            if not asked and not self.command.cache and not self.program:
                raise NotThere
            settings = _settings_of(asked) or settings
            entry = f"{asked.key} {value_in(settings, 'cache_dir')}" if asked and asked.key else ""
            is_hit = bool(asked and asked.result == "hit")
            is_the_builds = replay.known_entry == entry or (is_hit and replay.known_entry == served)
            if is_the_builds and entry:
                replay.note_entry(entry)
        if usage.kind != "pch" and self._stores and self._asked.version < _FIRST_TO_DELETE_SAFELY:
            # These delete the new result's key first, and give up on a store that lacks it.
            self._replay(replay, {"recache": "true", "direct_mode": "false"})
        stored, logged = self._run_logged(replay, _storing(settings, usage))
        if (call := compile_in(logged)) is None:
            return Overwritten("ccache logged nothing, so what it stored is not known")
        if call.result != "hit":
            replay.keep(has_builds_key=bool(key and key == call.key))
        settings = _settings_of(call)
        is_the_builds = is_the_builds or bool(key and key == call.key)
        if "true" in (value_in(settings, "read_only"), value_in(settings, "read_only_direct")):
            return Overwritten("the cache is read-only")
        if usage.kind != "pch" and _NEVER_CACHED in call.events and self._is_named():
            return Overwritten(keeps_it=False)
        is_the_builds = is_the_builds or bool(key and replay.has_new_compiler)
        if frozen.is_frozen(self._asked):
            why = f"the remote store {self._stores} did not answer in time, so it was left out"
            return Overwritten(why, is_the_builds)
        if not is_the_builds and (key or replay.may_be_from_cache or not self._is_named()):
            return Overwritten(_OTHER_KEY if key else _NOT_HELD.format(usage.noun))
        doubt, caveat = self._doubt_about(call, usage, replay), None
        keys: tuple[str, ...] = ()
        if remote := value_in(settings, "remote_storage"):
            caveat = (
                f"other workers may still hold a local copy of the old {usage.noun} from the "
                "remote store, until they are repaired too"
            )
            is_taken = self._remote_serves(replay, stored)
            if not is_taken and "read-only" not in remote and not frozen.is_frozen(self._asked):
                # A manifest is not sent again if the local copy had the entry already.
                again, _ = self._replay(replay, _storing(settings, usage) | {"remote_only": "true"})
                is_taken = self._remote_serves(replay, again)
            if is_taken:
                keys = tuple(filter(None, (call.key, call.entry)))
            else:
                names = " ".join(store_names(remote))
                refusal = f"the remote store {names} did not take the new {usage.noun}"
                doubt = doubt or f"{refusal}; {_NOT_TAKEN}"
        elif usage.kind != "pch" and call.result == "miss":
            _drop_old_manifest(logged, call.key)
        return Overwritten(doubt, is_the_builds, caveat, call.result != "uncacheable", keys)

    def _remote_serves(self, replay: Replay, wanted: str) -> bool:
        """Or another worker's, which has made the same repair at the same time."""
        served, asked = self._replay(replay, {"read_only": "true", "remote_only": "true"})
        is_hit = asked is not None and asked.result == "hit" and not frozen.is_frozen(self._asked)
        return is_hit and (served == wanted or replay.is_right())

    def _doubt_about(self, call: Compile, usage: Usage, replay: Replay) -> str | None:
        settings = _settings_of(call)
        if usage.recorded and "remote_storage" in usage.recorded.settings.keys() - settings.keys():
            return (
                "the build's remote store needs credentials or attributes, which are not kept; "
                "set CCACHE_REMOTE_STORAGE here too"
            )
        if (
            usage.recorded
            and usage.recorded.result == call.result == "uncacheable"
            and not call.key
        ):
            return None  # it holds no PCH
        if call.result != "miss" and replay.may_be_from_cache:
            said = ", ".join(sorted(set(call.events))) or "nothing"
            return f"ccache stored nothing (it reported {said}); the build's settings may differ"
        is_pch = call.result == "miss" and usage.kind == "pch"
        if is_pch and (obstacle := why_no_depend_mode(settings, usage)):
            return f"{obstacle}, so the header's other version can poison the entry again"
        return None

    def _is_named(self) -> bool:
        """Whether the command itself says which cache, so that the build's environment cannot."""
        return (
            "CCACHE_DIR" in self.command.environment or "cache_dir" in self.command.cache_settings
        )

    def _command_with(self, settings: Mapping[str, str]) -> str:
        variables = variables_for_all(settings)
        return self.command.with_environment(variables, settings)

    def _replay(self, replay: Replay, settings: Mapping[str, str]) -> tuple[str, Compile | None]:
        """The hash of the output, and what ccache says that it did."""
        made, logged = self._run_logged(replay, settings)
        return made, compile_in(logged)

    def _run_logged(self, replay: Replay, settings: Mapping[str, str]) -> tuple[str, bytes]:
        path = os.path.join(replay.scratch, f"{os.urandom(4).hex()}.log")
        given = {**settings, "log_file": path}
        if frozen.is_frozen(self._asked):
            given |= {"remote_storage": "", "remote_only": "false"}
        if self._asked.is_unwritable():
            given["read_only"] = "true"
        made = replay.run(self._command_with(given))
        logged = read_if_present(path) or b""
        frozen.note_log(self._asked, logged)
        return made, logged


def _drop_old_manifest(logged: bytes, key: str) -> None:
    """ccache 4.14 starts a source's list of results anew under recache, and older ones add to it.

    They serve the last entry that fits, and do not add one twice, so the wrong one can still win.
    """
    if path := ccache_log.retrieved_from(logged, key):
        with contextlib.suppress(OSError):  # the repair goes on to see what the cache serves
            os.unlink(path)


def _settings_of(call: Compile | None) -> Settings:
    return {key: (each[0], each[1]) for key, each in call.settings.items()} if call else {}


def _storing(settings: Settings, usage: Usage) -> dict[str, str]:
    """Depend mode gives the PCH a key of its own, which the header's other version cannot take.

    With a list of inputs that is not whole, though, it would store an entry that is blind to some.
    An object is stored as the build stores it, so that the very result that was wrong is replaced.
    """
    if usage.kind != "pch":
        return {"recache": "true"}
    depend_mode = "false" if why_no_depend_mode(settings, usage) else "true"
    return {"recache": "true", "depend_mode": depend_mode}
