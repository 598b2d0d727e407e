"""Write a file so that no reader ever sees half of it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO

from pchwatch.util.errors import PchwatchError


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """The file keeps its mode, and any symlink to it. If the block raises, it stays as it was."""
    target = os.path.realpath(path)
    draft = f"{target}.{os.urandom(4).hex()}.new"
    try:
        with open(draft, "xb") as stream:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise PchwatchError(f"{path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
