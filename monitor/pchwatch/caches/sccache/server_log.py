"""Follow the log of a server, which is its standard error."""

import os
import re

from pchwatch.formats import sccache_log
from pchwatch.system.descendants import Descendant
from pchwatch.system.servers import ErrorStream, error_path_of

_AT_DEBUG = r"(?i)(?:^|,)(?:sccache=)?(?:debug|trace)(?:,|$)"


class ServerLog:
    def __init__(self, stream: ErrorStream) -> None:
        self.reader = sccache_log.Reader()
        self.stream = stream

    @classmethod
    def of(cls, server: Descendant) -> "ServerLog | None":
        """The one that we gave it, or a file of the user's. None if we can read neither."""
        level = server.environment.get("SCCACHE_LOG", "")
        is_the_users = re.search(_AT_DEBUG, level) and os.path.isfile(error_path_of(server.pid))
        try:
            is_kept = is_the_users or level == sccache_log.FILTER
            return cls(ErrorStream.of(server.pid)) if is_kept else None
        except OSError:
            return None

    def read(self) -> bool:
        """False if the server has closed it."""
        written = self.stream.read()
        self.reader.feed(written.data)
        if written.may_have_gaps:
            self.reader.note_gap()
        return written.is_open
