"""From records to pages."""

import asyncio
import contextlib
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlencode
from zoneinfo import ZoneInfo

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from oncehook.admin.recover.moves import RULES
from oncehook.admin.recover.running import new_run_id
from oncehook.admin.web import wording
from oncehook.admin.web.guard import root_of
from oncehook.gateway import Gateway
from oncehook.model import Problem
from oncehook.store import StoreUnavailable, health

MOST_COUNTED = 1000
_MOST_FIELDS = 2000

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= wording.FILTERS
_templates.globals |= {"rules": RULES, "most_counted": MOST_COUNTED, "new_run_id": new_run_id}


class View:
    """One request for a page. Templates know it as `view`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.gateway: Gateway = request.app.state.gateway
        self.root = root_of(self.gateway.config.settings.server)
        self.zone = _zone(unquote(request.cookies.get("oncehook-zone", "")))
        self.now = datetime.fromtimestamp(self.gateway.clock() / 1000).astimezone(self.zone)

    def query(self) -> dict[str, Any]:
        return _fields(self.request.scope["query_string"])

    async def form(self) -> dict[str, Any]:
        return _fields(await self.request.body())

    def link(self, path: str, given: dict[str, Any] | None = None, **changed: object) -> str:
        fields = {name: value for name, value in {**(given or {}), **changed}.items() if value}
        return f"{self.root}{path}?{urlencode(fields, doseq=True)}" if fields else f"{self.root}{path}"

    def redirect(self, path: str, **fields: object) -> Response:
        return RedirectResponse(self.link(path, fields), 303)

    def local(self, iso: str) -> datetime:
        return datetime.fromisoformat(iso).astimezone(self.zone)

    async def render(self, name: str, status: int = 200, /, **values: object) -> Response:
        signed_in, waiting = hasattr(self.request.state, "actor") and name != "sign-in", 0
        if signed_in:
            with contextlib.suppress(StoreUnavailable):
                waiting = await self.gateway.store.read(lambda session: health.needing_a_person(session, MOST_COUNTED))
        values |= {"view": self, "signed_in": signed_in, "waiting": waiting, "settings": self.gateway.config.settings}
        # Templates are compiled when first needed, which is too slow to do in the way of intake.
        page = await asyncio.to_thread(lambda: _templates.get_template(f"{name}.html").render(values))
        return HTMLResponse(page.encode(errors="backslashreplace"), status)


def _fields(encoded: bytes) -> dict[str, Any]:
    """A form sends its blank fields too; they are left out."""
    try:
        pairs = parse_qsl(encoded.decode(errors="replace"), max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise Problem(f"A form has at most {_MOST_FIELDS:,} fields.") from None
    fields: dict[str, Any] = {name: value for name, value in pairs if value.strip()}
    if "ids" in fields:
        fields["ids"] = [value for name, value in pairs if name == "ids"]
    return fields


def _zone(name: str) -> tzinfo | None:
    """The browser's, or else the server's."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


async def _view(request: Request) -> View:
    return View(request)


InView = Annotated[View, Depends(_view)]
