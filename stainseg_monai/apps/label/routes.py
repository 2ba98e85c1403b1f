"""Additions to MONAI Label's routes: faults reach the client as a line that it can act on, with a 4xx status."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, Response
from monailabel.config import settings
from monailabel.endpoints.train import run_model
from monailabel.endpoints.user.auth import RBAC
from monailabel.interfaces.utils.app import app_instance
from pydantic import ValidationError

from stainseg_monai.apps.label import page
from stainseg_monai.apps.label.held_back import check_enough
from stainseg_monai.apps.label.parameters import TrainParameters
from stainseg_monai.apps.label.refusals import Conflict, NotFound
from stainseg_monai.core.errors import StainsegError

logger = logging.getLogger(__name__)
router = APIRouter()

_STATUS: dict[type, int] = {NotFound: 404, Conflict: 409}


@router.post("/train/{model}", dependencies=[Depends(RBAC(settings.MONAI_LABEL_AUTH_ROLE_ADMIN))])
async def train_or_restore(
    model: str, params: dict[str, Any] | None = None, run_sync: bool = False, enqueue: bool = False
) -> Any:
    """Checks first. MONAI Label answers 200 before its process has started, and QuPath never hears of a failure."""
    workspace, asked = app_instance().workspace, TrainParameters.model_validate(params or {})
    rounds = workspace.model(model)
    if rounds.base.restains:
        raise StainsegError(f"{model} also learns a stain, so `stainseg train` trains it; train stainseg_fast here")
    if asked.restore is not None:
        rounds.restore(asked.restore)
        return rounds.read()
    check_enough(workspace.corrections.regions())
    rounds.forget_progress()
    return run_model(model, asked.model_dump(), run_sync, enqueue)


def extend(app: FastAPI) -> None:
    stock = APIRouter(routes=app.router.routes.copy())
    app.router.routes.clear()
    app.include_router(page.router)
    app.include_router(router)
    app.include_router(stock, dependencies=[Depends(_check_form)])
    for fault in (StainsegError, ValidationError, json.JSONDecodeError):
        app.add_exception_handler(fault, _refuse)
    app.add_exception_handler(HTTPException, _blame_the_request)


async def _check_form(request: Request) -> None:
    """MONAI Label takes the JSON in these form fields to be objects, and fails with status 500 on anything else."""
    form = await request.form()
    for field in ("params", "wsi"):
        if isinstance(text := form.get(field), str) and text and not isinstance(json.loads(text), dict):
            raise StainsegError(f'the field {field} is not a JSON object; send one such as {{"mpp": 0.25}}, or nothing')


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        detail = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
    elif isinstance(error, json.JSONDecodeError):
        detail = f"the params are not JSON ({error}); send an object, or nothing"
    else:
        detail = str(error)
    if request.method != "HEAD":  # QuPath asks so before each upload
        logger.warning("Refused: %s", detail)
    _remove_uploads()
    return JSONResponse({"detail": detail}, _STATUS.get(type(error), 422))


async def _blame_the_request(request: Request, error: HTTPException) -> Response:
    """MONAI Label answers 500 to a request that names no image, or asks for DICOM."""
    _remove_uploads()
    return await http_exception_handler(
        request, HTTPException(422, error.detail) if error.status_code == 500 else error
    )


def _remove_uploads() -> None:
    """MONAI Label removes uploads only after a success. Its routes run one at a time, so no request needs them."""
    for file in Path(tempfile.gettempdir()).glob(f"{tempfile.gettempprefix()}*"):
        if file.is_file():
            file.unlink(missing_ok=True)
