"""Sending a signed test event to the running gateway."""

import asyncio
import time
from collections.abc import Mapping
from datetime import timedelta

from oncehook.admin.find.records import NotFound
from oncehook.config import Config, Settings
from oncehook.model import Problem, Reply
from oncehook.notation.tables import suggest
from oncehook.verify import sign_for

_HARMLESS = "oncehook.starter"  # the starter config's handler, which only prints


def real_destinations(settings: Settings, source: str) -> list[str]:
    """Where a test event from a source could set real work going."""
    if source not in settings.sources:
        raise NotFound(f'There is no source "{source}". {suggest(source, settings.sources)}')
    handlers = {name: settings.destinations[name].handler for name in settings.sources[source].to or ()}
    return [name for name, handler in handlers.items() if not handler or handler.module != _HARMLESS]


async def send_signed(
    config: Config, source: str | None, body: bytes | None, headers: Mapping[str, str], *, times: int, at_once: bool
) -> list[Reply]:
    """It is signed for the public URL and sent straight to the listening address. With no body it is a sample."""
    # The server has no other use for this library, which takes 7 MB.
    from pyreqwest.client import ClientBuilder
    from pyreqwest.exceptions import BuilderError, PyreqwestError

    settings = config.settings
    if source is None and len(settings.sources) == 1:
        [source] = settings.sources
    if source not in settings.sources:
        fault = f'There is no source "{source}".' if source else "Name the source."
        raise Problem(f"{fault} {suggest(source or '', settings.sources)}")
    request = sign_for(settings.sources[source], body, url=settings.url_of(source), now=time.time(), headers=headers)
    address, (_, mark, query) = settings.server.listen.url, request.url.partition("?")
    url = f"{address}{settings.sources[source].path or settings.path_of(source)}{mark}{query}"

    async with ClientBuilder().no_proxy().follow_redirects(False).timeout(timedelta(minutes=5)).build() as client:

        async def send() -> Reply:
            builder = client.request(request.method, url).headers(request.headers).body_bytes(request.body)
            response = await builder.build().send()
            return Reply(response.status, bytes(await response.bytes()))

        try:
            return (
                await asyncio.gather(*(send() for _ in range(times)))
                if at_once
                else [await send() for _ in range(times)]
            )
        except (BuilderError, ValueError):
            raise Problem("The request cannot be built. Check the names and values of its headers.") from None
        except PyreqwestError:
            raise Problem(
                f"No answer from {address}. Is the gateway running? Start it: {config.command('serve')}"
            ) from None
