"""What stands in front of MONAI Label's routes."""

import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stainseg_monai.apps.viewer.origins import foreign_origin

MAX_REQUEST_BYTES = 1_000_000_000
# MONAI Label's other routes replace weights unchecked, fetch from the internet, or serve radiology.
_SERVED = re.compile(
    r"GET /(|static/.+|viewer/(slide|tile))"
    r"|GET /(info/?|openapi\.json|datastore/?|datastore/(image|label)/info)"
    r"|(GET|HEAD|PUT|DELETE) /datastore/(image|label)|PUT /datastore/"
    r"|POST /(infer|activelearning|train)/.+|(GET|DELETE) /train/?|(GET|POST) /auth/.*"
)


class Guard:
    """Checks each request. `loopback` is the address that the server listens on, if only this machine can reach it."""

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
        if reason := foreign_origin(route, headers.get, self._loopback):
            return 403, reason
        if not _SERVED.fullmatch(route):
            return (
                404,
                "this MONAI Label server has no such route; its page is at /, and its models are at /info/",
            )
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return 413, f"past the limit of {MAX_REQUEST_BYTES // 10**6} MB a request; put slides in the studies folder"
        return None
