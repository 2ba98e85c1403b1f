import csv
import json

import numpy as np
import pytest
from PIL import Image

from stainseg_monai.cli import main
from stainseg_monai.stain.synthetic import STAINS, synthetic_tissue

LABS = {"common": STAINS, "rare": np.array([[0.72, 0.64, 0.25], [0.1, 0.75, 0.62]])}


@pytest.mark.parametrize("slides", [{"common": 6, "rare": 3}, {"common": 8}, {"common": 1}])
def test_styles_are_the_labs_and_the_reference_is_of_the_commonest(slides, tmp_path):
    for lab, count in slides.items():
        for seed in range(count):
            Image.fromarray(synthetic_tissue(200, 240, seed=seed, stains=LABS[lab])[0]).save(
                tmp_path / f"{lab}{seed}.png"
            )
    Image.new("RGB", (50, 50), "white").save(tmp_path / "blank.png")
    assert main(["styles", str(tmp_path), "--output", str(tmp_path / "out")]) == 0

    rows = list(csv.DictReader((tmp_path / "out/styles.csv").read_text().splitlines()))
    assert [row["style"] for row in rows] == ["1"] * slides["common"] + ["2"] * slides.get("rare", 0)
    assert json.loads((tmp_path / "out/styles.json").read_text())["suggested_reference"].startswith("common")
    assert rows[0]["image"] == "common0.png"
    assert Image.open(tmp_path / "out/styles.png").width > 600
