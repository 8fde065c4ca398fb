"""The wiring: one running gateway."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

import uvicorn

from oncehook.admin import upkeep, web
from oncehook.admin.journal import Journal
from oncehook.config import Config
from oncehook.config.values import Listen
from oncehook.gateway import Gateway
from oncehook.ingest.connection import IDLE_SECONDS, MOST_CONNECTIONS, Connection, time_connections
from oncehook.model import Problem
from oncehook.store import open_store

log = logging.getLogger(__name__)
_CLOSING_SECONDS = 30


async def serve(config: Config, on_ready: Callable[[Gateway], None]) -> None:
    """Run until SIGTERM or SIGINT, then finish what is in flight. A second signal ends it at once."""
    server = config.settings.server
    _allow_open_files(MOST_CONNECTIONS + 2000)
    async with contextlib.AsyncExitStack() as stack:
        store = await open_store(server.store.database(), serving=True, role=server.role)
        stack.push_async_callback(store.close)
        public = stack.enter_context(_bind(server.listen, "listen"))
        private = stack.enter_context(_bind(server.admin_listen, "admin_listen"))
        gateway = Gateway(config, store, store.clock)
        gateway.committer.observers.append(Journal(config).observe)
        stop = _stop_signal()
        stack.push_async_callback(gateway.dispatcher.close)
        if server.role != "intake":
            await gateway.dispatcher.start()
        async with (
            upkeep.running(gateway),
            web.running(gateway) as admin_app,
            _serving(admin_app, private),
            _serving(gateway.intake, public),
        ):
            gc.freeze()  # what exists now lasts, and need not be scanned again
            gc.set_threshold(20_000)
            on_ready(gateway)
            await stop.wait()
            gateway.dispatcher.stop_claiming()
            if attempts := gateway.dispatcher.in_flight:
                log.info("Stopping, once the attempts under way (%d) have ended. Signal again to stop now.", attempts)
            else:
                log.info("Stopping.")
            await gateway.dispatcher.finish_in_flight()  # with the ports open, for their steps and for senders
        gateway.intake.rejections.flush()
        await gateway.committer.drain()


def _stop_signal() -> asyncio.Event:
    stop, loop, signals = asyncio.Event(), asyncio.get_running_loop(), (signal.SIGTERM, signal.SIGINT)

    def on_signal() -> None:
        stop.set()
        for each in signals:
            loop.remove_signal_handler(each)
            signal.signal(each, signal.SIG_DFL)

    for each in signals:
        loop.add_signal_handler(each, on_signal)
    return stop


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # the gateway decides when to stop


@contextlib.asynccontextmanager
async def _serving(app: Any, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app, interface="asgi3", http=Connection, ws="none", lifespan="off", backlog=4096,
        # Its access log shows queries, and it would believe X-Forwarded-For from loopback.
        access_log=False, log_config=None, proxy_headers=False, server_header=False, date_header=False,
        timeout_keep_alive=IDLE_SECONDS, timeout_graceful_shutdown=_CLOSING_SECONDS,
    )  # fmt: skip
    server = _HttpServer(config)
    serving = asyncio.create_task(server.serve([listener]))
    timing = asyncio.create_task(time_connections(server.server_state.connections))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
        timing.cancel()


def _bind(address: Listen, setting: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server(
            (address.host, address.port), family=family, backlog=4096, dualstack_ipv6=address.host == "::"
        )
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise Problem(f"Cannot listen on {address}: {reason}. Free that port, or change server.{setting}.") from None


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count if hard < 0 else min(count, hard)), hard))
