"""What a gateway does by itself to keep running."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oncehook.gateway import Gateway

_IMPORTED_AT = time.time_ns()  # before the config was first read


@contextlib.asynccontextmanager
async def running(gateway: "Gateway") -> AsyncIterator[None]:
    # Commands use this package too, and must start quickly.
    from oncehook.admin.status.charting import recording
    from oncehook.admin.upkeep.chores import Chores

    chores = Chores(gateway, _IMPORTED_AT)
    try:
        async with recording(gateway):
            yield
    finally:
        await chores.stop()
