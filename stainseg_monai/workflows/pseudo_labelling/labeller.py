"""Have a trained model label and restain unlabelled patches, and keep a record of which were kept."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from PIL import Image
from scipy.special import expit

from stainseg_monai.analysis.detector import Detector
from stainseg_monai.core.atomic import whole_folder
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.options import Options
from stainseg_monai.io.annotations.annotations import UNANNOTATED
from stainseg_monai.io.sources import Source
from stainseg_monai.io.tables import write_table
from stainseg_monai.nuclei.augmentation import FLIPS
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.nuclei.targets import FOREGROUND
from stainseg_monai.training.budget import Budget
from stainseg_monai.training.data.fields import Field, load_fields, standardizer
from stainseg_monai.training.data.fingerprints import source_digest
from stainseg_monai.training.data.pseudo_labels import INDEX, PSEUDO_LABEL_FORMAT
from stainseg_monai.training.run_folder import require_empty
from stainseg_monai.transforms import ToModelGridd
from stainseg_monai.transforms.layout import to_picture
from stainseg_monai.workflows.pseudo_labelling.rules import DEFAULT_RULE, Evidence, rule_named

logger = logging.getLogger(__name__)

_RIM_MICRONS = 1.0  # background this near a nucleus is always taught, or outlines would grow
_MIN_PATCHES = 4  # these are labelled however short the time


class Labelled(NamedTuple):
    """A patch's H×W instance ids, its restained pixels on the network's grid if any, and the evidence for them."""

    labels: np.ndarray
    restained: np.ndarray | None
    evidence: Evidence


class PseudoLabeller:
    """Labels patches with a trained model.

    Args:
        model: a shipped model's name, or a bundle.
        rule: the name of the rule that decides what is kept.
        device: where the model runs.
    """

    def __init__(self, model: str | Path | Bundle, rule: str = DEFAULT_RULE, device: str = "auto") -> None:
        self._rule_name, self._rule = rule, rule_named(rule)
        self._detector = Detector(Options(model=model, device=device))
        self._spec = self._detector.spec
        self._to_grid = ToModelGridd(model_mpp=self._spec.mpp)
        self._standardizers: dict[Source, Callable[[np.ndarray], np.ndarray]] = {}
        self._decoder = Decoder.from_spec(self._spec, **self._rule.thresholds)

    def write(self, patches: Sequence[Field], folder: Path, limit: int | None = None, seconds: float = np.inf) -> None:
        """Label patches until `limit` are kept or the time is up. `record.csv` says what became of each."""
        require_empty(folder)
        deadline, record = Budget.clock() + seconds, []
        kept: list[dict[str, Any]] = []
        blank = dict.fromkeys((field.name for field in fields(Evidence)), "")
        # Every image's first patch comes before any image's second, so that a limit leaves out no stain.
        turns = [turn for _, group in groupby(patch["source"] for patch in patches) for turn, _ in enumerate(group)]
        with whole_folder(folder.resolve(), replaces=()) as scratch:
            for number, index in enumerate(np.argsort(turns, kind="stable")):
                patch, scores, objection = patches[index], blank, None
                if len(kept) == limit:
                    objection = "enough were kept"
                elif number >= _MIN_PATCHES and Budget.clock() > deadline:
                    objection = "the time ran out"
                else:
                    field = next(load_fields([patch]))
                    labelled = self.label(field)
                    scores = {name: round(value, 4) for name, value in asdict(labelled.evidence).items()}
                    if not (objection := self._rule.objection(labelled.evidence)):
                        kept.append(_save(scratch, f"{number:05}", field, labelled))
                reason = objection or f"passes the rule '{self._rule_name}'"
                record.append(
                    [number, patch["source"].image.name, *patch["box"], not objection, reason, *scores.values()]
                )
            header = ["patch", "image", "left", "top", "right", "bottom", "kept", "reason", *blank]
            write_table(scratch / "record.csv", header, record)
            about = {
                "format": PSEUDO_LABEL_FORMAT,
                "labelled_by": self._detector.bundle.checksum,
                "rule": self._rule_name,
            }
            (scratch / INDEX).write_text(json.dumps({**about, "restained_mpp": self._spec.mpp, "kept": kept}))
        logger.info("Kept %d of %d patches; %s says why", len(kept), len(patches), folder / "record.csv")

    def label(self, field: Field) -> Labelled:
        """Label one loaded field, whose pixels are as they were scanned."""
        if (source := field["source"]) not in self._standardizers:
            with source.open() as slide:
                self._standardizers[source] = standardizer(slide, self._spec.standardization)
        item = self._to_grid({**field, "image": self._standardizers[source](field["image"])})
        rgb, placement = to_picture(item["image"]), item["placement"]
        views = [self._detector.infer(rgb)]
        restained = to_picture(views[0][self._spec.colour_channels]) if self._spec.restains else None
        if self._rule.uses_views:
            other = rgb if restained is None else restained
            for view, pixels in zip(FLIPS[1:], (other, other, rgb), strict=True):
                views.append(view.undo(self._detector.infer(view.of(pixels))))
        stacked = np.stack(views)
        nuclei = self._decoder.decode(stacked.mean(axis=0), placement)
        ids = np.arange(len(nuclei) + 1, dtype=np.int32)
        ids[1:][nuclei["confidence"] < self._rule.doubt_below] = UNANNOTATED
        labels = ids[nuclei.labels(placement.window)]
        probabilities = expit(stacked[:, FOREGROUND])
        # Taught as background, nuclei that the teacher nearly saw would be lost for good.
        doubt = placement.grid.to_image(probabilities.mean(axis=0))[: labels.shape[0], : labels.shape[1]]
        rim = np.ones((2 * round(_RIM_MICRONS / field["pixel_size"].mean) + 1,) * 2, np.uint8)
        labels[(doubt > self._rule.doubt_above) & (cv2.dilate((labels > 0).view(np.uint8), rim) == 0)] = UNANNOTATED
        return Labelled(labels, restained, Evidence.of(probabilities))


def _save(folder: Path, name: str, field: Field, labelled: Labelled) -> dict[str, Any]:
    """Write a patch's pixels beside its labels, so that the folder needs no path to the original."""
    entry = {"image": f"{name}.png", "label": f"{name}_labels.tif"}
    Image.fromarray(field["image"]).save(folder / entry["image"], compress_level=1)
    tifffile.imwrite(folder / entry["label"], labelled.labels, compression="zlib", compressionargs={"level": 1})
    if labelled.restained is not None:
        entry["restained"] = f"{name}_restained.png"
        Image.fromarray(labelled.restained).save(folder / entry["restained"], compress_level=1)
    return {**entry, "mpp": float(field["pixel_size"].mean), "image_digest": source_digest(field["source"])}
