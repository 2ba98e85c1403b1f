"""Start MONAI Label's server with the app."""

import io
import ipaddress
import json
import logging
import os
import shutil
import socket
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import uvicorn
from filelock import FileLock, Timeout

from stainseg_monai.apps.label.guard import Guard
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.errors import StainsegError

logger = logging.getLogger(__name__)


def serve(studies: str, host: str, port: int, **settings: Any) -> None:
    """Serve until interrupted. `settings` are the arguments of `Workspace`."""
    workspace = Workspace(studies, **settings)
    try:
        only_server = FileLock(workspace.folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise StainsegError(f"{workspace.folder}: another server is using it; use that one, or stop it") from None
    with only_server, _listen(host, port) as listener:
        for rounds in workspace.models.values():
            rounds.upgrade()
        scratch = workspace.folder / ".stainseg-scratch"  # emptied, so no name that the user might have
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        tempfile.tempdir = str(scratch)
        _configure_monai_label(workspace, settings)

        # These read their settings on import. The first prints that it allows every origin, which `Guard` does not.
        with redirect_stdout(io.StringIO()):
            from monailabel.app import app
        from monailabel.config import settings as label_settings
        from monailabel.interfaces.utils.app import app_instance

        from stainseg_monai.apps.label.routes import extend

        extend(app)
        app_instance().workspace.analyzer().compile()  # a damaged model fails now, and the first answer is quick
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        if not is_loopback and not label_settings.MONAI_LABEL_AUTH_ENABLE:
            logger.warning("Anyone who can reach %s can read the slides and change the labels; see docs/label.md", host)
        logging.getLogger("task_train").setLevel(logging.INFO)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        logger.info(
            "Serving %d images at %s; labels and models go to %s", len(workspace.studies.names()), url, workspace.folder
        )
        config = uvicorn.Config(Guard(app, host if is_loopback else None), log_level="warning", ws="none")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Open the port before the slow imports, so that one in use is reported at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise StainsegError(f"cannot listen on {host}, port {port} ({error}); give another --port or --host") from error


def _configure_monai_label(workspace: Workspace, settings: dict[str, Any]) -> None:
    """Settings go through the environment, so that the process that trains inherits them."""
    conf = {"workspace": settings, "server_pid": os.getpid()}
    os.environ.update(
        MONAI_LABEL_APP_DIR=str(Path(__file__).parent),
        MONAI_LABEL_STUDIES=str(workspace.studies.folder),
        MONAI_LABEL_APP_CONF=json.dumps(conf),
        MONAI_LABEL_SESSIONS="false",
        MONAI_LABEL_AUTO_UPDATE_SCORING="false",
    )
    os.environ.setdefault("PYTHONPATH", "")  # without it, MONAI Label silently never starts a round
