"""SQLite's write-ahead log, which a thread of its own copies into the database."""

import os
import subprocess
import sys

from oncehook.store import open_store
from tests.support.stores import accept, arrival, rows


async def test_the_log_stays_bounded_under_unbroken_writing_and_nothing_is_lost(tmp_path):
    path, largest = tmp_path / "oncehook.db", 0
    store = await open_store(path, serving=True)
    for batch in range(400):
        await accept(store, *(arrival(f"{batch}-{n}", os.urandom(50_000)) for n in range(10)))
        largest = max(largest, path.with_name("oncehook.db-wal").stat().st_size)
    await store.close()
    store = await open_store(path, serving=False)
    assert await rows(store, "SELECT count(*), sum(length(body)) FROM events") == [(4000, 200_000_000)]
    assert await rows(store, "SELECT * FROM pragma_integrity_check") == [("ok",)]
    await store.close()
    assert largest < 128 * 1024**2


FAILING_DISK = """
import asyncio, os, pathlib, sys
from oncehook.store import open_store
from tests.support.stores import accept, arrival

async def main():
    store = await open_store(pathlib.Path(sys.argv[1]), serving=True)
    os.fsync = lambda descriptor: os.fdatasync(1 << 20)
    for n in range(1000):
        await accept(store, arrival(n, bytes(500_000)))
        print(n, flush=True)

asyncio.run(main())
"""


async def test_a_failed_sync_of_the_database_ends_the_process_and_a_restart_has_everything(tmp_path):
    path = tmp_path / "oncehook.db"
    ended = subprocess.run([sys.executable, "-c", FAILING_DISK, path], capture_output=True, text=True, check=False)
    assert (ended.returncode, "The disk failed to write the store" in ended.stderr) == (1, True)
    store = await open_store(path, serving=True)
    assert {key for (key,) in await rows(store, "SELECT key FROM events")} >= set(ended.stdout.split()) != set()
    await store.close()
