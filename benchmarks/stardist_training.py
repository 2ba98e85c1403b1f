"""Train StarDist for so many CPU minutes, and save its labels for the test images. equal_time.py starts this.

Its learning rate falls to zero over the time, and its threshold is then chosen on the validation images.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from csbdeep.utils import normalize
from skimage.io import imread, imsave
from stardist import fill_label_holes
from stardist.matching import matching_dataset
from stardist.models import Config2D, StarDist2D

LEARNING_RATE = 1e-3


class Deadline(tf.keras.callbacks.Callback):
    def __init__(self, minutes: float) -> None:
        super().__init__()
        self.seconds, self.started, self.steps = 60 * minutes, time.process_time(), 0

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        left, self.steps = 1 - (time.process_time() - self.started) / self.seconds, self.steps + 1
        self.model.optimizer.learning_rate.assign(LEARNING_RATE * min(1.0, max(left, 0.0) / 0.7))
        self.model.stop_training = left <= 0


def augment(image: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turns, flips, and each colour's gain and offset."""
    random = np.random.default_rng()
    turns, flip = random.integers(4), random.choice([-1, 1])
    image = image * random.uniform(0.8, 1.2, 3) + random.uniform(-0.1, 0.1, 3)
    return np.rot90(image, turns)[::flip], np.rot90(labels, turns)[::flip]


def main(plan_file: str) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    plan = json.loads(Path(plan_file).read_text())
    images = {split: [normalize(imread(image), 1, 99.8) for image, _ in rows] for split, rows in plan["data"].items()}
    labels = {split: [fill_label_holes(imread(x)) for _, x in plan["data"][split]] for split in ("train", "validation")}
    options = {"train_patch_size": (128, 128), "train_learning_rate": LEARNING_RATE, "train_reduce_lr": None}
    model = StarDist2D(Config2D(n_channel_in=3, n_rays=32, grid=(2, 2), **options), basedir=None)
    model.prepare_for_training()
    model.callbacks.append(deadline := Deadline(plan["minutes"]))
    validation = images["validation"], labels["validation"]
    model.train(images["train"], labels["train"], validation, augmenter=augment, epochs=1, steps_per_epoch=10**6)

    def found(split: str, threshold: float) -> list[np.ndarray]:
        return [model.predict_instances(x, prob_thresh=threshold, nms_thresh=0.3)[0] for x in images[split]]

    def quality(threshold: float) -> float:
        return matching_dataset(
            labels["validation"], found("validation", threshold), show_progress=False
        ).panoptic_quality

    threshold = max((0.3, 0.4, 0.5), key=quality)
    for (image, _), instances in zip(plan["data"]["test"], found("test", threshold), strict=True):
        imsave(Path(plan["output"]) / f"{Path(image).stem}.png", instances.astype(np.uint16), check_contrast=False)
    print(json.dumps({"steps": deadline.steps, "threshold": threshold}))


if __name__ == "__main__":
    main(sys.argv[1])
