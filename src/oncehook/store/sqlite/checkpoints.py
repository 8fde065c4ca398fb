"""Copying the write-ahead log into the database while commits go on.

SQLite starts the log anew only once all of it is copied, which a busy writer never lets another thread achieve. So
this thread copies the bulk, and the writer the short tail.
"""

import contextlib
import logging
import os
import threading
from pathlib import Path

import apsw

from oncehook.store.sqlite import file

log = logging.getLogger(__name__)

_PAGES_TO_START = 4000
_SHORT_TAIL = 400
_MOST_PASSES = 4
_PAGES_TO_WAIT_AT = 15_000  # a writer that gets this far ahead copies the log itself


class Checkpoints:
    def __init__(self, path: Path, writer: apsw.Connection, descriptor: int) -> None:
        """`descriptor` is the database's. Closing it drops SQLite's locks, so it has to outlive every connection."""
        self._writer, self._descriptor = writer, descriptor
        self._connection = file.connect(path)
        self._copier: threading.Thread | None = None
        writer.pragma("wal_autocheckpoint", _PAGES_TO_WAIT_AT)

    def after_commit(self) -> None:
        """Call in the writer's thread."""
        if self._copier is None:
            if self._pages_written() >= _PAGES_TO_START:
                self._copier = threading.Thread(target=self._copy_bulk, name="checkpoint", daemon=True)
                with contextlib.suppress(RuntimeError):  # at a limit on threads, the writer copies all of it next
                    self._copier.start()
        elif not self._copier.is_alive():
            self._copier = None
            self._pages_written(reset=True)
            with contextlib.suppress(apsw.Error):  # the commit stands, and the log keeps what could not be copied
                self._writer.wal_checkpoint()

    def _pages_written(self, *, reset: bool = False) -> int:
        return self._writer.status(apsw.SQLITE_DBSTATUS_CACHE_WRITE, reset)[0]

    def _copy_bulk(self) -> None:
        copied = 0
        with contextlib.suppress(apsw.Error):
            for _ in range(_MOST_PASSES):
                before, (_, copied) = copied, self._connection.wal_checkpoint()
                self._sync()
                if copied - before <= _SHORT_TAIL:
                    return

    def _sync(self) -> None:
        """SQLite syncs only after the last pass, and does not copy again what it counts as copied."""
        try:
            os.fsync(self._descriptor)
        except OSError as error:  # those pages may be lost, and only a new start takes them from the log again
            log.critical("The disk failed to write the store: %s. Stopping; a restart recovers from its log.", error)
            os._exit(1)

    def close(self) -> None:
        if self._copier and self._copier.is_alive():
            self._copier.join()
        self._connection.close()
