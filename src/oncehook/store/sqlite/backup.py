"""Copying a store file while it is in use, and putting such a copy back."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import apsw

from oncehook.model import Problem, wall_clock
from oncehook.store.sqlite import file


def back_up(store: Path, target: Path, safe_to_repeat: Collection[str] = ()) -> int:
    """Write one moment of a store to a file. Returns how many deliveries are held in the copy.

    What is pending now may have been delivered by the time the copy is used, so the copy holds it for a person,
    unless its destination is safe to repeat. That is done here, so that it is so however the copy is put back.
    """
    if not _holds_a_store(store):
        raise Problem(f"There is no store at {store} yet, and so nothing to back up.")
    with _draft_of(store, target) as draft, closing(file.connect(draft)) as copy:
        note = f"restored from a backup of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC; it may have been delivered since"
        marks = ", ".join("?" * len(safe_to_repeat))
        copy.execute(
            f"""
            UPDATE deliveries SET state = 'held', claim = NULL, due_at = ?, note = ?
            WHERE state IN ('pending', 'running') AND state <> 'delivered' AND destination NOT IN ({marks})
            """,
            (wall_clock(), note, *safe_to_repeat),
        )
        return copy.changes()


def restore(backup: Path, store: Path) -> Path | None:
    """Put a backup in the store's place. Returns where the store that was there has gone."""
    if not backup.is_file():
        raise Problem(f"There is no file {backup}.")
    if store.exists() and backup.samefile(store):
        raise Problem(f"{backup} is the store itself. Name a backup of it.")
    if not _holds_a_store(backup):
        raise Problem(f"{backup} is not a backup of a oncehook store. Nothing was changed.")
    store = store.resolve()
    aside = store.with_name(f"{store.name}.replaced-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}")
    with contextlib.ExitStack() as locked:
        occupied = store.exists()
        try:
            locked.callback(os.close, file.lock_for_serving(store))
        except OSError as error:
            raise Problem(f"Cannot write in {store.parent}: {error.strerror}. Nothing was changed.") from None
        with _draft_of(backup, store) as draft:
            if occupied and os.geteuid() == 0:  # or the user that the gateway runs as could not open it
                os.chown(draft, store.stat().st_uid, store.stat().st_gid)
            # Its log goes with it: beside the backup, that would be taken for the backup's own.
            for suffix in ("", "-wal", "-shm") if occupied else ("-wal", "-shm"):
                with contextlib.suppress(FileNotFoundError):
                    Path(f"{store}{suffix}").rename(f"{aside}{suffix}")
    return aside if occupied else None


def _holds_a_store(path: Path) -> bool:
    try:
        return bool(file.version_of(path))
    except file.NotAStore:
        return False
    except (apsw.Error, OSError) as error:
        raise Problem(f"Cannot read {path}: {error}. Nothing was changed.") from None


@contextlib.contextmanager
def _draft_of(source: Path, target: Path) -> Iterator[Path]:
    """A checked copy that only its owner can read. It takes the target's name once it is whole and synced."""
    try:
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent) as folder:
            draft = Path(folder) / "draft"
            draft.touch(0o600)
            with (
                closing(apsw.Connection(str(source), flags=apsw.SQLITE_OPEN_READONLY)) as original,
                closing(file.connect(draft)) as copy,
            ):
                original.set_busy_timeout(5000)
                with copy.backup("main", original, "main") as copying:
                    copying.step()  # all at once: in steps, each write to the store would start it over
                copy.pragma("journal_mode", "DELETE")  # one file, which can be read from a read-only disk
                if (verdict := copy.execute("PRAGMA quick_check(1)").get) != "ok":
                    raise Problem(f"{source} is damaged ({' '.join(verdict.split())}). Nothing was changed.")
            yield draft
            draft.replace(target)
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except (apsw.Error, OSError) as error:
        raise Problem(f"Cannot copy {source} to {target}: {getattr(error, 'strerror', None) or error}.") from None
