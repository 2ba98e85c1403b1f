"""The app. MONAI Label loads this file by its name: once in the server, and once in each process that trains."""

import os
import threading
from typing import Any

import psutil
from monailabel.interfaces.app import MONAILabelApp

from stainseg_monai.apps.label.datastore import WorkspaceDatastore
from stainseg_monai.apps.label.refusals import NotFound
from stainseg_monai.apps.label.sampling import STRATEGIES, Sampler
from stainseg_monai.apps.label.tasks import FindNuclei, FineTune, NextRegion
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.version import __version__
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries

_WSI_EXTENSIONS = {"asap": ".xml", "dsa": ".json"}


class StainsegApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, Any]) -> None:
        silence_dicom_libraries()
        self.workspace = Workspace(studies, **conf["workspace"])
        description = "Stain normalization and nuclei segmentation for H&E. For research: no approved medical device."
        classes = list(dict.fromkeys(name for rounds in self.workspace.models.values() for name in rounds.classes()))
        super().__init__(app_dir, studies, conf, "stainseg", description, __version__, classes)

    def init_datastore(self) -> WorkspaceDatastore:
        return WorkspaceDatastore(self.workspace)

    def init_infers(self) -> dict[str, FindNuclei]:
        return {name: FindNuclei(self.workspace, name) for name in self.workspace.models}

    def init_strategies(self) -> dict[str, NextRegion]:
        sampler = Sampler(self.workspace.studies, self.workspace.corrections)
        return {name: NextRegion(self.workspace, sampler, name) for name in STRATEGIES}

    def init_trainers(self) -> dict[str, FineTune]:
        models = self.workspace.models
        return {name: FineTune(self.workspace, name) for name, rounds in models.items() if not rounds.base.restains}

    def on_init_complete(self) -> None:
        """There are no sessions to expire and no scores to update."""

    def sessions(self) -> None:
        raise StainsegError("this server keeps no sessions; name an image, or upload one with the request")

    def infer(self, request: dict[str, Any], datastore: object = None) -> dict[str, Any]:
        return self._answer(request, default_extension=".tif")

    def infer_wsi(self, request: dict[str, Any], datastore: object = None) -> dict[str, Any]:
        """Analyse the region whole. MONAI Label's own tiling cuts nuclei at its seams, and fails without a GPU."""
        return self._answer(request, default_extension=_WSI_EXTENSIONS.get(str(request["output"])))

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        if str(request["strategy"]) not in STRATEGIES:
            raise NotFound(f"{request['strategy']}: the server has no such strategy; use {', '.join(STRATEGIES)}")
        return super().next_sample(request)

    def train(self, request: dict[str, Any]) -> dict[str, Any]:
        if os.getpid() != self.conf["server_pid"]:
            threading.Thread(target=_exit_with, args=[self.conf["server_pid"]], daemon=True).start()
        return super().train(request)

    def _answer(self, request: dict[str, Any], default_extension: str | None) -> dict[str, Any]:
        task = self._infers[self.workspace.model(str(request["model"])).name]
        file, summary = task({**request, "default_extension": default_extension})
        return {"file": file, "params": summary}


def _exit_with(server_pid: int) -> None:
    """A round does not go on unseen after its server was killed."""
    try:
        psutil.Process(server_pid).wait()
    finally:
        os._exit(1)
