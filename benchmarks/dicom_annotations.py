"""Write a million nuclei as annotations: python benchmarks/dicom_annotations.py DICOM_SLIDE FILE

They are those of the slide's first tile, repeated side by side. dicom_speed.py times this script.
"""

import sys
from contextlib import closing
from pathlib import Path

from stainseg_monai import Analyzer
from stainseg_monai.core.atomic import whole_file
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.dicom.annotations import AnnotationWriter
from stainseg_monai.io.dicom.derivation import Derivation
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.nuclei.types import as_rgb, type_colours

NUCLEI = 1_000_000
COLUMNS = 20


def main(source: str, path: str) -> None:
    with open_slide(source) as slide:
        tile = next(Analyzer(device="cpu", workers=1).prepare(slide, slide.pixel_size()).results())
        derivation = Derivation(slide, slide.pixel_size(), "fast", {})
    colours = {name: as_rgb(colour) for name, colour in type_colours(Bundle.shipped("fast").spec.types).items()}
    with whole_file(Path(path)) as scratch, closing(AnnotationWriter(scratch, derivation, colours)) as writer:
        for repeat in range(-(-NUCLEI // len(tile.nuclei))):
            nuclei = tile.nuclei.shifted(
                repeat % COLUMNS * tile.interior.width, repeat // COLUMNS * tile.interior.height
            )
            writer.add(nuclei.vertices, nuclei.ring_sizes, tile.table)
        writer.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
