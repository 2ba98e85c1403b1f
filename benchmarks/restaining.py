"""How well the generators restain: python benchmarks/restaining.py

Against Vahadane: the shipped models on MoNuSeg test, with the standard stain as the target.
Against real scans: the same models tuned, unpaired, from Aperio to Hamamatsu, and scored on the test pairs.
"""

from collections.abc import Iterable

import numpy as np
from common import DATA, WORK, print_table
from few_label_runs import on_cpu_time
from normalizers import cases, normalized

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.stain.reference import Reference

MINUTES, MPP = 3, 0.25
MODELS = ("teacher", "student")
MITOS = DATA / "stain" / "mitos"


def mean_scores(images: Iterable[np.ndarray], targets: list[np.ndarray]) -> list[float]:
    return np.mean([list(colour_scores(*pair).values()) for pair in zip(images, targets, strict=True)], axis=0).tolist()


def restained(model: object, images: list[np.ndarray]) -> list[np.ndarray]:
    analyzer = Analyzer(model)
    return [analyzer(image, MPP).normalized for image in images]


def main() -> None:
    fields = [read_image(file) for file in sorted((DATA / "nuclei/monuseg/test/images").iterdir())]
    outputs, by_vahadane = (
        {"none": fields, **{name: restained(name, fields) for name in MODELS}},
        restained("fast", fields),
    )
    print_table(
        ["Against Vahadane", "RMSE", "PSNR", "SSIM"], [[n, *mean_scores(o, by_vahadane)] for n, o in outputs.items()]
    )

    slides = cases(MITOS / "test/aperio")
    aperio, hamamatsu = (
        [tile for slide in scans for tile in slide] for scans in (slides, cases(MITOS / "test/hamamatsu"))
    )
    references = [Reference.open(MITOS / "train/hamamatsu")] * len(slides)
    outputs = {method: normalized(slides, references, method) for method in ("none", "vahadane")}
    for name in MODELS:
        data = {
            "labelled": DATA / "nuclei/tnbc",
            "unlabelled": MITOS / "train/aperio",
            "reference": MITOS / "train/hamamatsu",
        }
        on_cpu_time("train", name, **data, init=name, mpp=MPP, minutes=MINUTES, output=WORK / "mitos" / name)
        outputs[name] = restained(WORK / "mitos" / name, aperio)
    print_table(
        ["Against Hamamatsu", "RMSE", "PSNR", "SSIM"], [[n, *mean_scores(o, hamamatsu)] for n, o in outputs.items()]
    )


if __name__ == "__main__":
    main()
