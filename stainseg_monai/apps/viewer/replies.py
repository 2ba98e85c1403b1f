"""What the viewer's routes answer, whichever server sends it."""

from pathlib import Path
from typing import Any, NamedTuple

import orjson

from stainseg_monai.core.errors import StainsegError

# The page loads nothing from elsewhere, no other page can embed it or its pictures, and no slide is cached on disk.
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


class NotFound(StainsegError):
    """The request names something that the server does not have."""


class Reply(NamedTuple):
    body: bytes
    media_type: str


def json_reply(content: Any) -> Reply:
    return Reply(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), "application/json")


def static_file(name: str) -> Reply:
    """A file of the page. The name is only compared with those in `static/`, and is never made into a path."""
    for file in _STATIC.rglob("*"):
        if file.suffix in _MEDIA_TYPES and file.relative_to(_STATIC).as_posix() == name:
            return Reply(file.read_bytes(), f"{_MEDIA_TYPES[file.suffix]}; charset=utf-8")
    raise NotFound(f"{name}: the viewer has no such file")


def check_installed() -> None:
    if not (_STATIC / "openlayers" / "ol.js").is_file():
        raise StainsegError(
            "the viewer's library, OpenLayers, could not be fetched when stainseg was installed; install stainseg "
            "again where the npm registry, or a mirror named in NPM_CONFIG_REGISTRY, can be reached"
        )
