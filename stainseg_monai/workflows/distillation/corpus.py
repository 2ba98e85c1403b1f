"""Read a recipe's data sets into memory. Test rows are never read, and a tenth of the patients is held out."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.analysis.detector import Detector
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import Options
from stainseg_monai.io.annotations.classes import read_class_names
from stainseg_monai.io.listing import list_images
from stainseg_monai.training.data.fields import Field, load_fields
from stainseg_monai.training.data.splits import LabelledFields
from stainseg_monai.workflows.distillation.crops import MAX_IDS
from stainseg_monai.workflows.distillation.outlining import with_model_outlines
from stainseg_monai.workflows.distillation.painting import with_painted_cells
from stainseg_monai.workflows.distillation.recipe import Recipe
from stainseg_monai.workflows.distillation.samples import Sample
from stainseg_monai.workflows.distillation.supervision import CROPS_MPP

_FINEST_MPP = 0.22  # finer images are reduced first, or the crops would alias
_ROOM_FOR_PAINTED_IDS = 500


class Corpus(NamedTuple):
    samples: list[Sample]
    training: list[Field]  # the labelled fields among the samples, as listed
    validation: list[Field]
    digests: list[str]  # one for each image that was read


def read_corpus(recipe: Recipe, root: Path) -> Corpus:
    """The sets whose labels a stage learns are read with their labels, and the others without."""
    corpus = Corpus([], [], [], [])
    for name, data_set in recipe.sets.items():
        path = root / data_set.path
        if name in recipe.labelled_sets:
            split = LabelledFields(path, mpp=data_set.mpp, classes=read_class_names(data_set.classes))
            listed = split.train
            corpus.training.extend(split.train)
            corpus.validation.extend(split.validation)
        else:
            sources = list_images(path, data_set.mpp, recursive=True)
            listed = [{"source": source} for source in sources if source.split != "test"]
        samples = []
        for field in load_fields(listed):
            samples.append(_sample(name, field, recipe))
            corpus.digests.append(field["digest"])
        if data_set.outlined_by:
            detector = Detector(Options(model=data_set.outlined_by, quality="high"))
            samples = [one if one.ids is not None else with_model_outlines(one, detector) for one in samples]
        corpus.samples.extend(with_painted_cells(samples, recipe.seed))
    return corpus


def _sample(set_name: str, field: Field, recipe: Recipe) -> Sample:
    rgb, mpp, labels = field["image"], field["pixel_size"].mean, field.get("nuclei_labels")
    ids = types = None
    if labels:
        if labels.instances is not None and len(labels.centres) > MAX_IDS - _ROOM_FOR_PAINTED_IDS:
            raise StainsegError(
                f"{field['source'].image}: a field has over {MAX_IDS - _ROOM_FOR_PAINTED_IDS} nuclei; cut it in parts"
            )
        ids = None if labels.instances is None else labels.instances.astype(np.int16)
        types = labels.type_map(recipe.types).astype(np.uint8)
    if mpp < _FINEST_MPP:
        rgb = cv2.resize(rgb, None, fx=mpp / CROPS_MPP, fy=mpp / CROPS_MPP, interpolation=cv2.INTER_AREA)
        ids, types = (
            None if plane is None else cv2.resize(plane, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            for plane in (ids, types)
        )
        mpp = CROPS_MPP
    # Points teach where nuclei are not, so they count as such only if all of the field was marked.
    has_points = bool(labels and labels.instances is None and labels.patches is None and labels.annotated.all())
    return Sample(set_name, rgb, mpp, ids, types, has_points)
