"""The HTTP server of `stainseg view`. It listens on loopback alone, and only reads."""

import logging
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from stainseg_monai.apps.viewer.origins import foreign_origin
from stainseg_monai.apps.viewer.replies import HEADERS, NotFound, Reply, check_installed, json_reply
from stainseg_monai.apps.viewer.results import Results
from stainseg_monai.apps.viewer.routes import answer
from stainseg_monai.core.errors import StainsegError

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_USUAL_PORT = 8765


class ViewerServer(ThreadingHTTPServer):
    """Without a `port`, it takes the usual one, so that saved links go on working, or else any that is free."""

    request_queue_size = 64

    def __init__(self, results: Results, port: int | None = None) -> None:
        check_installed()
        self.results = results
        try:
            super().__init__((_HOST, _USUAL_PORT if port is None else port), _Handler)
        except (OSError, OverflowError) as error:
            if port is not None:
                raise StainsegError(f"cannot listen on port {port} ({error}); give another --port") from error
            super().__init__((_HOST, 0), _Handler)
        self.url = f"http://{_HOST}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ViewerServer

    def do_GET(self) -> None:
        status, reply = self._answer()
        self.send_response(status)
        for header in {**HEADERS, "Content-Type": reply.media_type, "Content-Length": str(len(reply.body))}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # A browser drops the requests of a view that it has left.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)

    def _answer(self) -> tuple[int, Reply]:
        path, _, query = self.path.partition("?")
        if reason := foreign_origin(f"GET {path}", self.headers.get, _HOST):
            return 403, json_reply({"detail": reason})
        try:
            return 200, answer(self.server.results, path, dict(parse_qsl(query)))
        except (StainsegError, OSError) as error:
            return 404 if isinstance(error, NotFound) else 422, json_reply({"detail": str(error)})
        except Exception:
            logger.exception("Could not answer %s", path)
            return 500, json_reply({})
