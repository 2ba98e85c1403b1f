"""MONAI Deploy's own bundle operator, on a shipped bundle as it is."""

import os
import subprocess
from pathlib import Path

import cv2
import numpy as np

from stainseg_monai import Analyzer
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.deploy.commands import ROOT


def test_it_returns_the_analyzers_nuclei_with_the_numbers_of_their_types(tmp_path):
    rgb = synthetic_tissue(530, 900, mpp=0.45, seed=2)[0]
    np.save(tmp_path / "rgb.npy", rgb)
    bundle, environment = Bundle.shipped("fast"), ROOT / ".venv-deploy"
    libraries = next(environment.glob("lib/python*/site-packages/nvidia/cu13/lib"))
    application = [environment / "bin/python", Path(__file__).with_name("stock_application.py")]
    subprocess.run(
        ["bash", "-c", 'ulimit -s 32768 && exec "$@"', "-", *application, bundle.root, "rgb.npy", "0.45", "mask.npy"],
        env=os.environ | {"LD_LIBRARY_PATH": str(libraries)},
        cwd=tmp_path,
        check=True,
    )
    mask, expected = np.load(tmp_path / "mask.npy"), Analyzer(precision="f32", normalizer="none")(rgb, 0.45)
    assert expected.count > 255  # more than the operator's uint8 could number
    assert mask.shape == expected.labels.shape
    assert ((mask > 0) == (expected.labels > 0)).mean() > 0.995
    assert cv2.connectedComponents((mask > 0).view(np.uint8))[0] - 1 == expected.count
    if bundle.spec.types:
        ids, first = np.unique(expected.labels[mask > 0], return_index=True)
        names = [bundle.channels[value] for value in mask[mask > 0][first]]
        assert names == [f"type:{name}" for name in np.asarray(expected.table["type"])[ids - 1]]
