"""Keep other web pages away from a server on this machine."""

import re
from collections.abc import Callable

_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}


def foreign_origin(route: str, header: Callable[[str], str | None], loopback: str | None) -> str | None:
    """Why a request is refused, if it comes from another site's page.

    Args:
        route: the method and the path, such as `GET /`.
        header: gives a request header's value by its name.
        loopback: the address that the server listens on, if only this machine can reach it.
    """
    host = header("host") or ""
    # A page whose own name was made to resolve to this machine sends that name.
    if loopback and re.sub(r":\d+$", "", host).strip("[]").lower() not in {*_LOOPBACK_NAMES, loopback}:
        return "this server answers only as localhost; use that name, and have any proxy send it as Host"
    if route == "GET /" and header("sec-fetch-dest") == "document":
        return None  # A link to a place may be followed from anywhere; the page that holds the link learns nothing.
    origin, site = header("origin"), header("sec-fetch-site")
    if site not in (None, "none", "same-origin") or origin not in (None, f"http://{host}", f"https://{host}"):
        return "this server does not answer other sites' pages; open its own address in the browser"
    return None
