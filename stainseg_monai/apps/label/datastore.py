"""The studies and corrections, as MONAI Label's `/datastore` routes ask for them.

Its `LocalDatastore` rewrites labels and their index in place, keeps one label an image, and lets an upload replace a
slide. Here the folders are the only index.
"""

from pathlib import Path
from typing import Any

from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.errors import StainsegError

_FINAL = "final"


class WorkspaceDatastore:
    def __init__(self, workspace: Workspace) -> None:
        self._studies, self._corrections = workspace.studies, workspace.corrections

    def status(self) -> dict[str, Any]:
        labelled = len({correction.image for correction in self._corrections.all()})
        return {"total": len(self._studies.names()), "completed": labelled, "label_tags": {_FINAL: labelled}}

    def json(self) -> dict[str, Any]:
        labelled = {correction.image for correction in self._corrections.all()}
        labels = {name: {_FINAL: {"ext": ".xml", "info": self.get_label_info(name, _FINAL)}} for name in labelled}
        return {"objects": {name: {"image": {}, "labels": labels.get(name, {})} for name in self._studies.names()}}

    def datalist(self) -> list[dict[str, Any]]:
        regions = self._corrections.regions()
        return [{"image": str(region.image), "label": str(region.label), "mpp": region.mpp} for region in regions]

    def get_image_uri(self, image: str) -> str:
        return str(self._studies.path(image))

    def get_image_info(self, image: str) -> dict[str, Any]:
        path = self._studies.path(image)
        return {"name": path.name, "path": str(path)}

    def update_image_info(self, image: str, info: dict[str, Any]) -> None:
        """MONAI Label notes here when it offered an image. `Sampler` keeps track of regions itself."""

    def add_image(self, image: str, file: str, info: dict[str, Any]) -> str:
        self._studies.add(image, Path(file), info.get("mpp"))
        return image

    def remove_image(self, image: str) -> None:
        self._studies.remove(image)

    def save_label(self, image: str, file: str, tag: str, info: dict[str, Any]) -> str:
        _check_final(image, tag)
        self._corrections.add(image, Path(file), info.get("mpp"))
        return image

    def get_label_uri(self, image: str, tag: str) -> str:
        _check_final(image, tag)
        return str(self._corrections.of(image)[-1].xml)

    def get_label_info(self, image: str, tag: str) -> dict[str, Any]:
        _check_final(image, tag)
        latest = self._corrections.of(image)[-1]
        return {"submitted": latest.submitted, "boxes": [region.box for region in latest.regions]}

    def remove_label(self, image: str, tag: str) -> None:
        _check_final(image, tag)
        self._corrections.withdraw(image)


def _check_final(image: str, tag: str) -> None:
    if tag != _FINAL:
        raise StainsegError(f"{image}: this server keeps only corrected labels, not the tag {tag!r}; use {_FINAL}")
