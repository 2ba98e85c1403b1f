"""Every sample file gets the right result or the right refusal."""

import json

import numpy as np
import pytest

from stainseg_monai import StainsegError
from stainseg_monai.analysis.outputs.writing import analyse_file
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.regions import read_region
from stainseg_monai.io.slides.slide import ArraySlide

# The pixel size to state, or None for the file's; the range of the count of nuclei; whether it is H&E; whether inked.
RESULTS = {
    "slides/CMU-1-Small-Region.svs": (None, (2000, 3000), True, False),
    "slides/CMU-1-Small-Region.jpeg.tiff": (0.499, (2000, 3000), True, False),
    "slides/CMU-1-Small-Region.webp.tiff": (0.499, (1800, 3000), True, False),
    "slides/TCGA-CR-7395-01A-01-TS1.svs": (0.5, (1000, 10**6), True, False),
    "slides/highdicom_sm_image.dcm": (None, (0, 0), False, False),
    "slides/synthetic_grid_jpeg.ome.tiff": (0.5, (0, 10**6), False, False),  # a test pattern, which must be flagged
    "awkward/almost-white-1.png": (0.5, (0, 0), False, False),
    "awkward/high-nuclei-score-red-pen-level1.png": (1.0, (500, 5000), True, True),
    "awkward/kidney-ihc-level0-310-500-360-530.png": (0.5, (0, 0), False, False),
    "awkward/no-tissue-green-pen.png": (0.5, (0, 0), False, True),
    "awkward/no-tissue-line.png": (0.5, (0, 0), False, False),
    "awkward/no-tissue.png": (0.5, (0, 0), False, False),
}
REFUSALS = {
    "awkward/wsi-blue-pen.png": "pixel size",  # a thumbnail, whose true pixels are too coarse to count nuclei in
    "slides/CMU-1-Small-Region.jpeg.tiff": "recorded pixel size",
    "slides/CMU-1-Small-Region.webp.tiff": "recorded pixel size",
    "slides/TCGA-CR-7395-01A-01-TS1.svs": "no pixel size",
    "slides/synthetic_grid_jpeg.ome.tiff": "no pixel size",
    "slides/N2_BB_563479_1.ndpi": "1000 µm/px",
    "slides/camelyon_overview.dcm": "µm/px",
}
WITHOUT_AREA = {
    "asap-dot.xml",
    "asap-pointset.xml",
    *(f"qupath-{kind}.json" for kind in ("line", "multipoint", "point", "polyline")),
}


def test_every_sample_image_is_listed_here(real_data):
    files = [file for kind in ("slides", "awkward") for file in (real_data / "formats" / kind).iterdir()]
    assert {f"{file.parent.name}/{file.name}" for file in files} == RESULTS.keys() | REFUSALS.keys()


@pytest.mark.parametrize("name", RESULTS)
def test_the_right_result(name, real_data, analyzer, tmp_path):
    mpp, (fewest, most), is_h_and_e, is_inked = RESULTS[name]
    folder = analyse_file(analyzer, real_data / "formats" / name, tmp_path, mpp, "summary")
    summary = json.loads((folder / "summary.json").read_text())
    assert fewest <= summary["nuclei"] <= most
    assert (summary["quality"]["is_h_and_e"], "pen" in summary["flags"]) == (is_h_and_e, is_inked)


@pytest.mark.parametrize("name", REFUSALS)
def test_the_right_refusal(name, real_data, analyzer, tmp_path):
    with pytest.raises(StainsegError, match=f"{name}: .*{REFUSALS[name]}"):
        analyse_file(analyzer, real_data / "formats" / name, tmp_path)


def test_every_sample_annotation_is_a_region_or_has_no_area(real_data):
    slide = ArraySlide(np.zeros((1, 1, 3), np.uint8))
    slide.bounds = Box(0, 0, 10**6, 10**6)
    for file in real_data.glob("formats/annotations/*/*"):
        if file.name in WITHOUT_AREA:
            with pytest.raises(StainsegError, match="no outline with an area"):
                read_region(file, slide)
        else:
            region = read_region(file, slide)
            assert region.touches(slide.bounds)
            assert not region.touches(Box(500_000, 0, 10**6, 10**6))
