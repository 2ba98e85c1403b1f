"""Read a folder of model-labelled patches, as `stainseg pseudolabel` writes it."""

import json
from collections.abc import Collection
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.sources import Source
from stainseg_monai.training.data.fields import Field

PSEUDO_LABEL_FORMAT = 2
INDEX = "pseudo_labels.json"


class PseudoLabels:
    """The kept patches with their labels, as the fields `labelled`, and their restained versions, as `restained`.

    Format 2 holds each patch's pixels. Format 1 names the original file and a box in it.

    Args:
        folder: what `stainseg pseudolabel` wrote, or None for no patches.
        test_images: `LabelledFields.test_images`; patches of these are left out.
    """

    def __init__(self, folder: str | Path | None, test_images: Collection[str] = ()) -> None:
        self.labelled: list[Field] = []
        self.restained: list[Field] = []
        if folder is None:
            return
        folder = Path(str(folder)).resolve()
        try:
            index = json.loads((folder / INDEX).read_bytes())
        except (OSError, ValueError) as error:
            raise StainsegError(
                f"{folder}: holds no readable {INDEX}; name a folder that `stainseg pseudolabel` wrote"
            ) from error
        if index["format"] > PSEUDO_LABEL_FORMAT:
            raise StainsegError(f"{folder}: written by a newer stainseg; install that version to use it")
        for patch in index["kept"]:
            if patch.get("image_digest") in test_images:
                continue
            if "restained" in patch:
                self.restained.append({"source": Source(folder / patch["restained"], mpp=index["restained_mpp"])})
            source = Source(folder / patch["image"], folder / patch["label"], patch["mpp"])
            box = {"box": patch["box"]} if "box" in patch else {}
            self.labelled.append({"source": source, **box, "model_labelled": True})
