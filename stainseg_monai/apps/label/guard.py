"""What stands in front of MONAI Label's routes."""

import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_REQUEST_BYTES = 1_000_000_000
_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
# The others replace weights unchecked, fetch from the internet, or serve radiology.
_SERVED = re.compile(
    r"GET /(info/?|openapi\.json|datastore/?|datastore/(image|label)/info)"
    r"|(GET|HEAD|PUT|DELETE) /datastore/(image|label)|PUT /datastore/"
    r"|POST /(infer|activelearning|train)/.+|(GET|DELETE) /train/?|(GET|POST) /auth/.*"
)


class Guard:
    """`loopback` is the address that the server listens on, if only this machine can reach it."""

    def __init__(self, app: ASGIApp, loopback: str | None) -> None:
        self._app, self._loopback = app, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if refusal := self._refusal(f"{scope['method']} {scope['path']}", headers):
                return await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)
            if "content-type" not in headers:  # QuPath's JSON has none, and FastAPI would not read it
                scope = {**scope, "headers": [*scope["headers"], (b"content-type", b"application/json")]}
        await self._app(scope, receive, send)

    def _refusal(self, route: str, headers: Headers) -> tuple[int, str] | None:
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            return 403, "this server does not answer web pages; use QuPath or another client"
        # A page whose own name was made to resolve to this machine sends that name.
        host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]").lower()
        if self._loopback and host not in {*_LOOPBACK_NAMES, self._loopback}:
            return 403, "this server answers only as localhost; use that name, and have any proxy send it as Host"
        if not _SERVED.fullmatch(route):
            return 404, "this is a MONAI Label server for QuPath, and it has no such route; see /info/"
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return 413, f"past the limit of {MAX_REQUEST_BYTES // 10**6} MB a request; put slides in the studies folder"
        return None
