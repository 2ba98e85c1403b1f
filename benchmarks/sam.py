"""Score SAM beside the shipped models, on a crop from the middle of MoNuSeg's test images.

    python benchmarks/sam.py [--checkpoint NAME_OR_FOLDER] [--images N] [--models MODEL...]

SAM is prompted in three ways: by a grid of points, which needs no labels, and by a point or a box for each true
nucleus. Its masks are kept in out/benchmarks/sam, so a second run only scores them again.
"""

import argparse
import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import DATA, WORK, emptied, print_table
from peers import on_one_thread, sam_packages
from PIL import Image
from scipy import ndimage

from stainseg_monai import Analyzer
from stainseg_monai.io.listing import list_labelled
from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES, segmentation_scores
from stainseg_monai.workflows.evaluation import score_labelled
from stainseg_monai.workflows.predictors import ModelPredictor, SavedPredictor

MPP, CROP_PX, GRID_STEP_PX = 0.25, 256, 16
MAX_NUCLEUS_PX = 200 / MPP**2  # SAM also offers masks of whole glands, and of the background
TRAINING_IMAGES = 2
# Without this, glibc returns each large tensor to the system, and SAM spends half its time on page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 2**34}


class Thresholds(NamedTuple):
    """A mask must reach both. The defaults are those of SAM's automatic mask generator."""

    iou: float = 0.88
    stability: float = 0.95


class Crop(NamedTuple):
    name: str
    rgb: np.ndarray
    labels: np.ndarray


def crops_of(split: str, count: int) -> list[Crop]:
    """The middle of each of the split's first images at 40×."""
    sources = [one for one in list_labelled(DATA / "nuclei/monuseg") if one.split == split and one.mpp == MPP]
    middle = slice((1000 - CROP_PX) // 2, (1000 + CROP_PX) // 2)
    return [
        Crop(source.image.stem, *(np.array(Image.open(file))[middle, middle] for file in (source.image, source.label)))
        for source in sources[:count]
    ]


def prompts_for(labels: np.ndarray) -> dict[str, np.ndarray]:
    """As (x, y) in pixels: the grid, and the innermost point and the box of each nucleus."""
    points, boxes = [], []
    for number in np.unique(labels[labels > 0]):
        depth = ndimage.distance_transform_edt(np.pad(labels == number, 1))[1:-1, 1:-1]
        y, x = np.nonzero(depth)
        points.append(np.unravel_index(depth.argmax(), depth.shape)[::-1])
        boxes.append((x.min(), y.min(), x.max() + 1, y.max() + 1))
    grid = list(product(range(GRID_STEP_PX // 2, CROP_PX, GRID_STEP_PX), repeat=2))
    return {"grid": np.array(grid), "points": np.array(points) + 0.5, "boxes": np.array(boxes)}


def offers_of(checkpoint: str, crops: list[Crop]) -> list[dict[str, np.ndarray]]:
    """What sam_peer.py saved for each crop. It runs for those that it has not seen."""
    folder = WORK / "sam" / checkpoint.replace("/", "--")
    folder.mkdir(parents=True, exist_ok=True)
    saved, files = [folder / f"{crop.name}.npz" for crop in crops], []
    for crop, target in zip(crops, saved, strict=True):
        if not target.exists():
            np.savez(source := target.with_suffix(".prompts.npz"), rgb=crop.rgb, **prompts_for(crop.labels))
            files += [source, target]
    if files:
        on_one_thread(sys.executable, "sam_peer.py", checkpoint, *files, PYTHONPATH=sam_packages(), **KEEP_FREED_MEMORY)
    return [dict(np.load(file)) for file in saved]


def label_map(offers: dict[str, np.ndarray], kind: str, thresholds: Thresholds) -> np.ndarray:
    """Each prompt gives its best mask that passes. The best come first, and one that is mostly taken is a duplicate."""
    masks, iou, stability = (offers[f"{kind}_{name}"] for name in ("masks", "iou", "stability"))
    areas = masks.sum(axis=(2, 3))
    passes = (iou > thresholds.iou) & (stability >= thresholds.stability) & (areas > 0) & (areas <= MAX_NUCLEUS_PX)
    score = np.where(passes, iou, -np.inf)
    labels = np.zeros(masks.shape[2:], np.uint16)
    for prompt in np.argsort(-score.max(axis=1), kind="stable")[: passes.any(axis=1).sum()]:
        mask = masks[prompt, score[prompt].argmax()]
        if 2 * (free := mask & (labels == 0)).sum() > mask.sum():
            labels[free] = prompt + 1
    return labels


def tuned_thresholds(checkpoint: str) -> Thresholds:
    """Those that give the grid its best AJI on crops of the training images."""
    crops = crops_of("train", TRAINING_IMAGES)
    pairs = list(zip(offers_of(checkpoint, crops), crops, strict=True))

    def aji(thresholds: Thresholds) -> float:
        return sum(segmentation_scores(label_map(o, "grid", thresholds), crop.labels)["aji"] for o, crop in pairs)

    tried = product((0.7, 0.8, 0.84, 0.88, 0.92), (0.7, 0.8, 0.85, 0.9, 0.95))
    return max(map(Thresholds._make, tried), key=aji)


def saved_as_images(folder: Path, crops: list[Crop], images: list[np.ndarray]) -> Path:
    folder.mkdir(parents=True)
    for crop, image in zip(crops, images, strict=True):
        Image.fromarray(image).save(folder / f"{crop.name}.png")
    return folder


def main(checkpoint: str, images: int, models: list[str]) -> None:
    tuned, crops, folder = tuned_thresholds(checkpoint), crops_of("test", images), emptied("sam_scores")
    offers, any_mask = offers_of(checkpoint, crops), Thresholds(-np.inf, 0)
    saved_as_images(folder / "crops/images", crops, [crop.rgb for crop in crops])
    saved_as_images(folder / "crops/labels", crops, [crop.labels for crop in crops])
    predictors = {f"`{name}`": ModelPredictor(Analyzer(name, "none")) for name in models}
    ways = {
        "a grid, with the published thresholds": ("grid", Thresholds()),
        "a grid, with thresholds of {} and {}".format(*tuned): ("grid", tuned),
        "a point in each true nucleus": ("points", any_mask),
        "the box of each true nucleus": ("boxes", any_mask),
    }
    for title, way in ways.items():
        labels = [label_map(offered, *way) for offered in offers]
        predictors[f"SAM: {title}"] = SavedPredictor(saved_as_images(folder / f"{len(predictors)}", crops, labels))

    scored, rows = score_labelled(list(predictors.values()), folder / "crops", mpp=MPP), []
    for name, scores in zip(predictors, scored, strict=True):
        lead = "" if scores is scored[0] else "{:+.3f} ({:+.3f} to {:+.3f})".format(*scores.intervals(scored[0])["aji"])
        rows.append([name, *(scores.overall[key] for key in SEGMENTATION_SCORES), lead])
    title = f"{len(crops)} crops, {scored[0].overall['nuclei']} nuclei"
    print_table([title, "F1", "mIoU", "AJI", "PQ", f"AJI less `{models[0]}`'s, with its 95% interval"], rows)
    encoder, grid = (np.mean([offered[f"{part}_seconds"] for offered in offers]) for part in ("encoder", "grid"))
    print(f"CPU-seconds a crop: {encoder:.1f} for SAM's encoder, and {grid:.1f} for the grid's prompts")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", default="facebook/sam-vit-base", help="in the format of Transformers")
    parser.add_argument("--images", type=int, default=5, help="how many of the 14 test images")
    parser.add_argument("--models", nargs="+", default=["fast", "fast-lean", "fast-research", "teacher", "student"])
    main(**vars(parser.parse_args()))
