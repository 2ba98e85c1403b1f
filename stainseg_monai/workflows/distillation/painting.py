"""Paint into labelled images what the labelled sets lack: red cells, which are no nuclei, and flat, dark nuclei."""

from dataclasses import replace

import cv2
import numpy as np

from stainseg_monai.workflows.distillation.samples import Sample

_PAINTED_SHARE, _PLAIN_SHARE = 0.3, 0.05
_CLUSTER_AREA_UM2 = 5000


def with_painted_cells(samples: list[Sample], seed: int) -> list[Sample]:
    """The samples, with cells painted between the nuclei of some outlined ones, and a few more on plain ground."""
    random = np.random.default_rng(seed)
    result = []
    for sample in samples:
        if sample.ids is not None and random.random() < _PLAIN_SHARE:
            result.append(_painted(_plain_ground(sample, random), random, dark_share=0.4))
        is_chosen = sample.ids is not None and random.random() < _PAINTED_SHARE
        result.append(_painted(sample, random, dark_share=0.25) if is_chosen else sample)
    return result


def _plain_ground(sample: Sample, random: np.random.Generator) -> Sample:
    colour = 250 * np.exp(-random.uniform(0, 0.7) * np.array([0.2, 1, 0.45]))
    rgb = (colour + random.normal(0, random.uniform(0, 3), sample.rgb.shape)).clip(0, 255).astype(np.uint8)
    return replace(sample, rgb=rgb, ids=np.zeros(rgb.shape[:2], np.int16), types=None)


def _painted(sample: Sample, random: np.random.Generator, dark_share: float) -> Sample:
    assert sample.ids is not None
    rgb, ids = sample.rgb.astype(np.float32), sample.ids.copy()
    glass = np.percentile(rgb[::4, ::4], 99.5, axis=(0, 1))
    room_px = cv2.distanceTransform((ids == 0).view(np.uint8), cv2.DIST_L2, 3)
    for _ in range(1 + int(ids.size * sample.mpp**2 / _CLUSTER_AREA_UM2)):
        is_nucleus, middle = random.random() < dark_share, random.uniform(0, ids.shape[::-1])
        hue = (
            random.uniform([0.6, 1, 0.4], [0.95, 1, 0.75])
            if is_nucleus
            else random.uniform([0.05, 1, 0.6], [0.35, 1, 1.15])
        )
        density = hue * random.uniform(1.1, 2.3) if is_nucleus else hue * 0.5 * 4 ** random.random()
        rim = random.uniform(0, 0.35)
        spread_um = random.uniform(15, 40) if is_nucleus else random.uniform(3, 22)
        most = 24 if is_nucleus else int(8 + (spread_um * random.random()) ** 2 / 2)  # red cells: from a few to a sheet
        for x, y in random.normal(middle, spread_um / sample.mpp, (random.integers(2, most), 2)).astype(int):
            radius = (random.uniform(2, 6.5) if is_nucleus else random.uniform(1.6, 3.6)) / sample.mpp
            reach = int(radius) + 4
            is_inside = reach <= x < ids.shape[1] - reach and reach <= y < ids.shape[0] - reach
            if not is_inside or room_px[y, x] <= radius:
                continue
            patch = np.s_[y - reach : y + reach, x - reach : x + reach]
            shape = np.zeros((2 * reach, 2 * reach), np.uint8)
            axes = 2 * radius, 2 * radius * min(1.0, random.uniform(0.4, 1.2))
            cv2.ellipse(shape, ((reach, reach), axes, random.uniform(0, 180)), 1, -1)
            if ids[patch][shape > 0].any():
                continue
            cover = cv2.GaussianBlur(shape.astype(np.float32), (0, 0), random.uniform(0.4, 1.2))
            # A red cell is thinner in its middle.
            hollow = cv2.GaussianBlur(cover, (0, 0), radius / 2) ** 4 * (0 if is_nucleus else random.uniform(0, 0.8))
            colour = glass * np.exp(-density * random.uniform(0.85, 1.15) * (1 - hollow[..., None]))
            if not is_nucleus:  # refraction darkens its rim in all colours
                colour = colour * np.exp(-rim * 4 * cover * (1 - cover))[..., None]
            rgb[patch] += cover[..., None] * (colour + random.normal(0, 1.5, (*shape.shape, 1)) - rgb[patch])
            if is_nucleus:
                ids[patch][shape > 0] = ids.max() + 1
    return replace(sample, rgb=rgb.clip(0, 255).astype(np.uint8), ids=ids)
