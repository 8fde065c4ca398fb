"""What every request to the admin port must pass: its host, its credentials, its origin and its size."""

import ipaddress
from urllib.parse import urlencode, urlsplit

from fastapi import Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oncehook.admin.access import Pass, honours, is_token
from oncehook.config import Server
from oncehook.gateway import Gateway

LARGEST_REQUEST = 1024**2
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


def refusal(status: int, message: str) -> Response:
    """The one shape of an error in the API."""
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"ok": False, "message": message}, status, headers)


def for_scripts(path: str) -> bool:
    return path.startswith("/api/") or path == "/metrics"


def root_of(server: Server) -> str:
    """The path that a proxy puts the dashboard under. Links carry it, and requests work with it or without."""
    return urlsplit(server.admin_url or "").path.rstrip("/")


def cookie_name(gateway: Gateway) -> str:
    return f"oncehook-{gateway.store.id}"  # cookies ignore ports, and one host may have several gateways


class Guard:
    def __init__(self, app: ASGIApp, gateway: Gateway, token: str) -> None:
        self._app, self._gateway, self._token = app, gateway, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server = self._gateway.config.settings.server
        root = root_of(server)
        if f"{scope['path']}/".startswith(f"{root}/"):
            scope["path"] = scope["path"].removeprefix(root) or "/"
        size = 0

        async def receive_bounded() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > LARGEST_REQUEST:
                raise HTTPException(413, "The request is over 1 MB.")
            return message

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = b"no-cache" if scope["path"].startswith("/static/") else b"no-store"
                message["headers"] = [*message["headers"], *_HEADERS, (b"cache-control", caching)]
            await send(message)

        answer = self._objection(Request(scope), server) or self._app
        await answer(scope, receive_bounded, send_guarded)

    def _objection(self, request: Request, server: Server) -> Response | None:
        path, headers = request.scope["path"], request.headers
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        # No browser adds the token by itself, so such a request is neither forged nor rebound, whatever its Host.
        if scheme.lower() == "bearer" and is_token(self._token, offered):
            request.state.actor = "API"
            return None
        if not _known_host(headers.get("host", ""), server):
            return refusal(421, "This host name is not the dashboard's. To use it, set server.admin_url.")
        if request.method not in ("GET", "HEAD") and not _same_origin(request, server):
            if for_scripts(path) and "origin" not in headers:
                return refusal(401, "Send the admin token as Authorization: Bearer.")
            return refusal(403, "This request came from another site. Behind a proxy, set server.admin_url.")
        if honours(
            self._token, Pass.SESSION, request.cookies.get(cookie_name(self._gateway), ""), self._gateway.clock()
        ):
            request.state.actor = "dashboard"
            return None
        if path == "/sign-in" or path.startswith("/static/"):
            return None
        if for_scripts(path):
            return refusal(401, "Send the admin token as Authorization: Bearer.")
        query = request.scope["query_string"].decode("latin-1")
        wanted = f"{path}?{query}".rstrip("?") if request.method == "GET" else "/"
        return RedirectResponse(f"{root_of(server)}/sign-in?{urlencode({'next': wanted})}", 303)


def _known_host(host: str, server: Server) -> bool:
    """A stranger can point a name at this port, but not an address."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in ("localhost", server.admin_listen.host.lower(), urlsplit(server.admin_url or "").hostname):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _same_origin(request: Request, server: Server) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    public = urlsplit(server.admin_url or "")
    own = (f"http://{request.headers['host']}", f"{public.scheme}://{public.netloc.lower()}")
    return request.headers.get("origin") in own
