"""Time StarDist on one thread, in the environment that peers.py builds for it. Prints CPU seconds a tile.

Its released weights are a download, so the network has random ones, which cost the same. Post-processing then
runs on the ideal maps of each tile's labels, as random maps would give it the wrong work.
"""

import json
import sys
import time

import numpy as np
import tensorflow as tf
from csbdeep.utils import normalize
from skimage.io import imread
from stardist import edt_prob, star_dist
from stardist.models import Config2D, StarDist2D


def main(images: list[str]) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = StarDist2D(Config2D(n_channel_in=3, n_rays=32, grid=(2, 2)), basedir=None)
    seconds = []
    for image in [images[0], *images]:
        rgb = normalize(imread(image))
        labels = imread(image.replace("/images/", "/labels/").replace(".jpg", ".png"))
        probability, distances = edt_prob(labels)[::2, ::2], star_dist(labels, 32, grid=(2, 2))
        started = time.process_time()
        model.predict(rgb, show_tile_progress=False)
        predicted = time.process_time()
        model._instances_from_prediction(labels.shape, probability, distances, prob_thresh=0.69, nms_thresh=0.3)
        seconds.append((predicted - started, time.process_time() - predicted))
    print(json.dumps({"StarDist": np.mean(seconds[1:], axis=0).sum()}))


if __name__ == "__main__":
    main(sys.argv[1:])
