"""Inference, sampling and training as MONAI Label's tasks.

Not `BundleInferTask` and `BundleTrainTask`: the first reads no slides and loads weights without checking them, and the
second trains over the weights that are being served.
"""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.utils.async_tasks.utils import tasks as background_tasks

from stainseg_monai.apps.label import answers, tuning
from stainseg_monai.apps.label.parameters import NO_RESTORE, InferParameters, SampleParameters, TrainParameters
from stainseg_monai.apps.label.refusals import Conflict
from stainseg_monai.apps.label.regions import RegionAnalysis, prepared, requested_box
from stainseg_monai.apps.label.sampling import STRATEGIES, Sampler
from stainseg_monai.apps.label.studies import Study, known_as
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.nuclei.types import UNTYPED, UNTYPED_COLOUR, type_colours

_UPLOAD = "the uploaded image"
_ACTIVITY = {"SUBMITTED": "training", "RUNNING": "training", "ERROR": "failed"}
_ACTIVITY_TEXT = {"training": "Training. ", "failed": "Training failed: see the server's log. ", "idle": ""}


class FindNuclei(InferTask):
    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace, self._name = workspace, name
        source = workspace.model(name).base.provenance
        description = f"Nuclei in H&E, by the model {source['name']}. Licence: {source['licence']}"
        super().__init__(InferType.SEGMENTATION, None, 2, description)

    def info(self) -> dict[str, Any]:
        rounds = self._workspace.model(self._name)
        labels = {name: number for number, name in enumerate(rounds.classes(), start=1)}
        colours = type_colours(rounds.served().spec.types) | {UNTYPED: UNTYPED_COLOUR}
        return {**super().info(), "labels": labels, "colours": colours, "pathology": True}

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
        """A file to send, or none if the client asked for plain JSON, and a summary."""
        asked = InferParameters.model_validate(request)
        with self._analysis(asked) as region:
            box = region.box
            summary = {
                "model": self._name,
                "checksum": region.analysis.analyzer.bundle.checksum,
                "mpp": region.analysis.pixel_size.mean,
                "location": [box.left, box.top],
                "size": [box.width, box.height],
            }
            suffix = asked.result_extension or (".png" if asked.view == "restained" else request["default_extension"])
            file = Path(tempfile.gettempdir()) / f"{asked.view}-{uuid.uuid4().hex}{suffix}"
            if asked.view == "restained":
                answers.write_image(file, region.restained())
            elif suffix in answers.MASK_FORMATS:
                answers.write_image(file, mask := region.mask())
                summary["nuclei"] = int(mask.max())
            else:
                nuclei, types = region.nuclei(), region.analysis.analyzer.spec.types
                counts = np.bincount(nuclei.types, minlength=len(types)).tolist()
                summary |= {"nuclei": len(nuclei), "types": dict(zip(types, counts, strict=False))}
                if suffix is None:
                    return None, summary | answers.plain_json(nuclei, types)
                encode = answers.asap_xml if suffix == ".xml" else answers.dsa_json
                file.write_bytes(encode(nuclei, types, self._name, self.description, box))
        return str(file), summary

    @contextmanager
    def _analysis(self, asked: InferParameters) -> Iterator[RegionAnalysis]:
        """An upload is analysed whole: MONAI Label's default size would cut a large one short."""
        studies, analyzer, upload = self._workspace.studies, self._workspace.analyzer(self._name), Path(asked.image)
        # No other path is opened, or a client could read any image on this machine.
        if upload.parent != Path(tempfile.gettempdir()):
            study = studies.open(asked.image)
            box = requested_box(study, asked.location, asked.size)
            yield RegionAnalysis(prepared(analyzer, study.slide, studies.pixel_size(study, asked.mpp)), study, box)
            return
        with known_as(_UPLOAD, upload), open_slide(upload) as slide:
            study = Study.of(_UPLOAD, upload, slide)
            box = requested_box(study, (0, 0), (0, 0))
            yield RegionAnalysis(analyzer.prepare(study.slide, studies.pixel_size(study, asked.mpp)), study, box)


class NextRegion(Strategy):
    def __init__(self, workspace: Workspace, sampler: Sampler, name: str) -> None:
        super().__init__(STRATEGIES[name])
        self._workspace, self._sampler, self._name = workspace, sampler, name

    def __call__(self, request: dict[str, Any], datastore: object) -> dict[str, Any]:
        asked = SampleParameters.model_validate(request)
        if asked.image and any(asked.image_size):
            bounds = self._workspace.studies.open(asked.image).bounds
            if asked.image_size != (bounds.width, bounds.height):
                raise Conflict(
                    f"{asked.image}: the server's image of this name is {bounds.width}×{bounds.height}, so it is not "
                    "the one that is open; open the file from the studies folder"
                )
        chosen = self._sampler.next(self._name, self._workspace.analyzer(asked.model), asked.patch_size, asked.image)
        return {"id": chosen.image, "bbox": [chosen.box.left, chosen.box.top, chosen.box.width, chosen.box.height]}


class FineTune(TrainTask):
    def __init__(self, workspace: Workspace, name: str) -> None:
        super().__init__("Fine-tune on the submitted corrections; the result is served only if it is no worse")
        self._workspace, self._rounds = workspace, workspace.model(name)

    def config(self) -> dict[str, Any]:
        """QuPath shows these in its dialog, a list as a choice, and sends back what was changed."""
        return {
            "status": _ACTIVITY_TEXT[self._activity()] + self._rounds.summary(),
            "max_epochs": tuning.default_epochs(self._workspace.corrections.regions()),
            "learning_rate": tuning.LEARNING_RATE,
            "restore": [NO_RESTORE, *map(str, self._rounds.kept())],
        }

    def _activity(self) -> str:
        own = [task for task in background_tasks("train") if task["request"]["model"] == self._rounds.name]
        return _ACTIVITY.get(own[-1]["status"], "idle") if own else "idle"

    def stats(self) -> dict[str, Any]:
        """The rounds so far, and how far the one in training has come."""
        progress = self._rounds.progress() if (activity := self._activity()) == "training" else None
        return {**self._rounds.read(), "activity": activity, "progress": progress}

    def __call__(self, request: dict[str, Any], datastore: object) -> dict[str, Any]:
        asked = TrainParameters.model_validate(request)
        return tuning.train_round(
            self._rounds,
            self._workspace.corrections.regions(),
            asked.max_epochs,
            asked.learning_rate or tuning.LEARNING_RATE,
            asked.pretrained,
        )
