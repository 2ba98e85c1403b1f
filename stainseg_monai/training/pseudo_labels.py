"""Have a trained network label and restain unlabelled patches, and keep a record of which were kept."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import tifffile
import torch
from PIL import Image

from stainseg_monai.core.atomic import whole_folder
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.labels import UNANNOTATED
from stainseg_monai.io.tables import write_table
from stainseg_monai.networks.loading import load_network
from stainseg_monai.networks.precision import mixed_precision, pick_device
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.nuclei.targets import FOREGROUND, NUCLEI_CHANNEL_NAMES, OFFSET_X, OFFSET_Y
from stainseg_monai.training.data.fields import Field, load_fields
from stainseg_monai.training.selection import DEFAULT_RULE, RULES, Evidence
from stainseg_monai.transforms import ToModelGridd
from stainseg_monai.transforms.layout import to_picture

logger = logging.getLogger(__name__)

PSEUDO_LABEL_FORMAT = 1
INDEX = "pseudo_labels.json"
_RIM_MICRONS = 1.0  # background this near a nucleus is always taught, or outlines would grow
_MIN_PATCHES = 4  # labelled however short the time


class PseudoLabels:
    """A folder that `PseudoLabeller` wrote: the kept patches with their labels, and their restained versions."""

    def __init__(self, folder: str | Path | None) -> None:
        self.labelled: list[Field] = []
        self.restained: list[Field] = []
        if folder is None:
            return
        folder = Path(folder).resolve()
        if not (folder / INDEX).is_file():
            raise StainsegError(f"{folder}: holds no {INDEX}; name a folder that `stainseg pseudolabel` wrote")
        index = json.loads((folder / INDEX).read_bytes())
        if index["format"] > PSEUDO_LABEL_FORMAT:
            raise StainsegError(f"{folder}: written by a newer stainseg; upgrade to use it")
        for patch in index["kept"]:
            if restained := patch.pop("restained", None):
                self.restained.append({"image": str(folder / restained), "mpp": index["restained_mpp"]})
            patch.update(label=str(folder / patch["label"]), set="model-labelled patches", model_labelled=True)
            self.labelled.append(patch)


class PseudoLabeller:
    def __init__(self, model: str | Path | Bundle, rule: str = DEFAULT_RULE, device: str = "auto") -> None:
        if rule not in RULES:
            raise StainsegError(f"unknown rule {rule!r}; use {', '.join(RULES)}")
        self.bundle, self.rule_name, self.rule = Bundle.find(model).with_nuclei(), rule, RULES[rule]
        self._device = pick_device(device)
        self._network = load_network(self.bundle).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._to_grid = ToModelGridd(self.bundle.settings["mpp"])
        self._decoder = Decoder(**{**self.bundle.settings["thresholds"], **self.rule.thresholds})

    def write(self, patches: Sequence[Field], folder: Path, limit: int | None = None, seconds: float = np.inf) -> None:
        """Label patches until `limit` are kept or the time is up; record.csv gives each one's fate."""
        if folder.exists() and any(folder.iterdir()):
            raise StainsegError(f"{folder}: is not empty; name a new folder")
        deadline, record = time.monotonic() + seconds, []
        kept: list[Field] = []
        blank = dict.fromkeys((field.name for field in fields(Evidence)), "")
        # Every image's first patch comes before any image's second, so that a limit leaves out no stain.
        turns = [turn for _, group in groupby(patch["image"] for patch in patches) for turn, _ in enumerate(group)]
        with whole_folder(folder, replaces=frozenset()) as scratch:
            for number, index in enumerate(np.argsort(turns, kind="stable")):
                patch, scores = patches[index], blank
                objection: str | None = "enough were kept" if len(kept) == limit else None
                if number >= _MIN_PATCHES and time.monotonic() > deadline:
                    objection = objection or "the time ran out"
                if not objection:
                    labels, restained, evidence = self.label(next(load_fields([patch])))
                    scores = {name: round(value, 4) for name, value in asdict(evidence).items()}
                    if not (objection := self.rule.objection(evidence)):
                        kept.append({**patch, **self._save(scratch, f"{number:05}", labels, restained)})
                reason = objection or f"passes the rule '{self.rule_name}'"
                record.append([number, patch["image"], *patch["box"], not objection, reason, *scores.values()])
            header = ["patch", "image", "left", "top", "right", "bottom", "kept", "reason", *blank]
            write_table(scratch / "record.csv", header, record)
            about = {"format": PSEUDO_LABEL_FORMAT, "labelled_by": self.bundle.checksum, "rule": self.rule_name}
            kept.sort(key=lambda patch: patch["image"])
            (scratch / INDEX).write_text(
                json.dumps({**about, "restained_mpp": self.bundle.settings["mpp"], "kept": kept})
            )
        logger.info("Kept %d of %d patches; %s says why", len(kept), len(patches), folder / "record.csv")

    def label(self, field: Field) -> tuple[np.ndarray, torch.Tensor | None, Evidence]:
        """A loaded field's instance labels, its restained version if the network restains, and the evidence."""
        item = self._to_grid(field)
        image, first = item["image"], self._predict(item["image"], ())
        restained = first[-3:].clamp(0, 1) if self.bundle.restains else None
        views = [first]
        if self.rule.uses_views:
            other = image if restained is None else restained
            views += [self._predict(image, (1, 2)), self._predict(other, (1,)), self._predict(other, (2,))]
        stacked = torch.stack(views)[:, : len(NUCLEI_CHANNEL_NAMES)]
        nuclei = self._decoder(stacked.mean(dim=0).contiguous().numpy(), **item["placement"])
        ids = np.arange(len(nuclei) + 1, dtype=np.int32)
        ids[1:][nuclei.confidence < self.rule.doubt_below] = UNANNOTATED
        labels = ids[nuclei.labels(item["placement"]["window"])]
        probabilities = stacked[:, FOREGROUND].sigmoid().numpy()
        # Taught as background, nuclei that the teacher nearly saw would be lost for good.
        doubt = item["placement"]["grid"].to_image(probabilities.mean(axis=0))[: labels.shape[0], : labels.shape[1]]
        rim = np.ones((2 * round(_RIM_MICRONS / field["pixel_size"].mean) + 1,) * 2, np.uint8)
        labels[(doubt > self.rule.doubt_above) & (cv2.dilate((labels > 0).view(np.uint8), rim) == 0)] = UNANNOTATED
        return labels, restained, Evidence.of(probabilities)

    def _predict(self, image: torch.Tensor, flips: tuple[int, ...]) -> torch.Tensor:
        with torch.no_grad(), mixed_precision(self._device):
            maps = self._network(image.flip(flips)[None].to(self._device, memory_format=torch.channels_last))[0]
        maps = maps.float().cpu().flip(flips)
        for axis in flips:
            maps[OFFSET_Y if axis == 1 else OFFSET_X] *= -1
        return maps

    @staticmethod
    def _save(folder: Path, name: str, labels: np.ndarray, restained: torch.Tensor | None) -> dict[str, str]:
        tifffile.imwrite(folder / f"{name}_labels.tif", labels, compression="zlib", compressionargs={"level": 1})
        if restained is None:
            return {"label": f"{name}_labels.tif"}
        Image.fromarray(to_picture(restained)).save(folder / f"{name}_restained.png", compress_level=1)
        return {"label": f"{name}_labels.tif", "restained": f"{name}_restained.png"}
