"""The routes that the viewer needs beside MONAI Label's own: the page, and a slide's size and tiles."""

import hashlib
import os
from typing import Literal

from fastapi import APIRouter, Depends, Response
from monailabel.config import settings
from monailabel.endpoints.user.auth import RBAC
from monailabel.interfaces.utils.app import app_instance

from stainseg_monai.analysis.normalizers import FittedNormalizer
from stainseg_monai.apps.label.regions import prepared
from stainseg_monai.apps.label.studies import Study, corner_on_source, moved, source_name
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.apps.viewer.replies import HEADERS, Reply, check_installed, json_reply, static_file
from stainseg_monai.apps.viewer.tiles import describe_tiles, tile_reply

# FastAPI runs these routes on threads, so tiles are read in parallel.
router = APIRouter(include_in_schema=False)
_AS_USER = [Depends(RBAC(settings.MONAI_LABEL_AUTH_ROLE_USER))]


@router.get("/")
def page() -> Response:
    check_installed()
    return _response(static_file("label.html"))


@router.get("/static/{name:path}")
def part_of_page(name: str) -> Response:
    return _response(static_file(name))


@router.get("/viewer/slide", dependencies=_AS_USER)
def describe_slide(slide: str) -> Response:
    """In the coordinates of MONAI Label's routes, which count from the corner of the scanned area."""
    workspace: Workspace = app_instance().workspace
    study, (x, y) = workspace.studies.open(slide), corner_on_source(slide)
    tiles, regions = describe_tiles(study.slide), workspace.corrections.regions()
    description = {
        "name": slide,
        "identity": hashlib.sha256(os.fsencode(f"{study.path} {study.bounds}")).hexdigest()[:16],
        "width": study.bounds.width,
        "height": study.bounds.height,
        "scanned": list(study.bounds),
        "mpp": workspace.studies.pixel_size(study).x,
        "stains": {"original": tiles} | ({"normalized": tiles} if _has_colour_map(workspace) else {}),
        "submitted": [list(moved(region.box, -x, -y)) for region in regions if region.slide == source_name(slide)],
    }
    return _response(json_reply(description))


@router.get("/viewer/tile", dependencies=_AS_USER)
def tile(slide: str, stain: Literal["original", "normalized"], factor: int, column: int, row: int) -> Response:
    workspace: Workspace = app_instance().workspace
    study = workspace.studies.open(slide)
    colour_map = _fitted(workspace, study).colour_map if stain == "normalized" else None
    return _response(tile_reply(study.slide, factor, column, row, study.scanned, colour_map))


def _has_colour_map(workspace: Workspace) -> bool:
    """A generator is too slow for a whole slide's tiles, and can alter the structure that is being outlined."""
    normalizer = workspace.analyzer().normalizer
    return not normalizer.is_generator and normalizer.name != "none"


def _fitted(workspace: Workspace, study: Study) -> FittedNormalizer:
    return prepared(workspace.analyzer(), study.slide, workspace.studies.pixel_size(study)).stain


def _response(reply: Reply) -> Response:
    return Response(reply.body, media_type=reply.media_type, headers=HEADERS)
