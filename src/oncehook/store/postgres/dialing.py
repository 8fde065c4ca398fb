"""Connecting to PostgreSQL, directly or through a pooler. The store and SQL destinations both do it this way."""

import asyncpg
from asyncpg import exceptions

from oncehook.model import Problem


class Dialer:
    def __init__(self, url: str, setting: str) -> None:
        """`setting` names the URL's place in the config, for errors."""
        self.behind_pooler = False
        self._url, self._setting = url, setting

    async def connect(self) -> asyncpg.Connection:
        while True:
            connection = await self._dial()
            try:
                # A pooler makes up the process id. Behind one, prepared statements would be lost or mixed up.
                same_process = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}"
                if self.behind_pooler or await connection.execute(same_process) == "SELECT 1":
                    return connection
            except BaseException:
                connection.terminate()
                raise
            self.behind_pooler = True
            connection.terminate()

    async def _dial(self) -> asyncpg.Connection:
        try:
            return await asyncpg.connect(
                self._url,
                statement_cache_size=0 if self.behind_pooler else 200,
                max_cached_statement_lifetime=0,
                server_settings={"application_name": "oncehook"},
            )
        except exceptions.ClientConfigurationError as error:
            raise Problem(f"{self._setting} has an option that cannot be used: {error}") from None
        except (OSError, asyncpg.InterfaceError):  # some of these are ValueErrors too
            raise
        except (ValueError, OverflowError):  # which may quote a piece of the password
            raise Problem(f"{self._setting} has a host, port or option that cannot be read.") from None
