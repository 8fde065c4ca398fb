"""Everything that knows the store's SQL."""

from importlib.util import find_spec
from pathlib import Path

from oncehook.model import Problem
from oncehook.store.base import NoStoreYet, Store, StoreUnavailable

__all__ = ["NoStoreYet", "Store", "StoreUnavailable", "open_store", "require_postgres"]


async def open_store(location: Path | str, *, serving: bool, role: str = "all") -> Store:
    """Open an SQLite file or a PostgreSQL URL. Only a server creates or migrates a store."""
    if isinstance(location, str):
        require_postgres()
        from oncehook.store.postgres import PostgresStore

        return await PostgresStore(location).open(role if serving else None)
    if role != "all":
        raise Problem(
            f'server.role = "{role}" leaves half the work to other nodes, and they cannot share an SQLite file. '
            'Remove that line, or set server.store to "postgresql://...".'
        )
    from oncehook.store.sqlite import SqliteStore

    return SqliteStore(location, serving=serving)


def require_postgres() -> None:
    if not find_spec("asyncpg"):
        raise Problem("A PostgreSQL store needs the postgres extra. In oncehook's folder: pip install '.[postgres]'")
