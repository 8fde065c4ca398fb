"""The admin port: API, dashboard and metrics."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from oncehook.admin.access import admin_token
from oncehook.admin.recover.running import Runs
from oncehook.gateway import Gateway

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send


@contextlib.asynccontextmanager
async def running(gateway: Gateway) -> AsyncIterator["ASGIApp"]:
    """Gives the ASGI app for the admin port. Its libraries load with the first request."""
    token = admin_token(gateway.config.path, gateway.config.settings.server)
    runs = Runs(gateway.store, gateway.clock)
    site: ASGIApp | None = None

    async def app(scope: "Scope", receive: "Receive", send: "Send") -> None:
        nonlocal site
        if site is None:
            module = await asyncio.to_thread(importlib.import_module, "oncehook.admin.web.site")
            site = site or module.build(gateway, token, runs)
        await site(scope, receive, send)

    async with contextlib.aclosing(runs):
        yield app
