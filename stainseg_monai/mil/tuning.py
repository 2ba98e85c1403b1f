"""Tune the extractors of TSML-MIL and IMIL on the training bags, before the classifiers train."""

import io
import logging
from collections.abc import Callable, Sequence
from itertools import islice

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from stainseg_monai.io.sources import Source
from stainseg_monai.mil.bags import Bag
from stainseg_monai.mil.extractors import Extractor, embed, extractor_file
from stainseg_monai.mil.features import NormalizedFeatures
from stainseg_monai.mil.models import AttMil
from stainseg_monai.training.run_folder import RunFolder
from stainseg_monai.transforms import RandStain
from stainseg_monai.transforms.layout import to_channels

logger = logging.getLogger(__name__)

_BATCH, _MOST_PATCHES, _PATCHES_PER_BAG = 32, 2000, 8
_POOLING_EPOCHS, _LEARNING_RATE, _TEMPERATURE = 6, 1e-4, 0.2

Place = tuple[Source, int]  # a part of a bag, and the index of one of its patches


class ExtractorTuning:
    """Tunes each extractor that the chosen models need, and stores it in the run's bundle.

    A round trains attention pooling on the extractor's features, gives the most attended patches their bag's label,
    and tunes the extractor to tell those labels. `multi_level` takes one round. `iterated` starts with SimCLR, takes
    `rounds` rounds, and also labels each bag's least attended patches as negative.

    Args:
        bags: the training bags.
        positive: the positive label.
        features: reads their patches, under no normalizer.
        folder: the run's folder.
        steps: the steps of SimCLR, and of each round's tuning.
        rounds: the rounds of `iterated`.
        seed: sets the order of patches and their augmentation.
    """

    def __init__(
        self,
        bags: Sequence[Bag],
        positive: str,
        features: NormalizedFeatures,
        folder: RunFolder,
        steps: int = 60,
        rounds: int = 3,
        seed: int = 0,
    ) -> None:
        self._bags, self._features, self._folder, self._steps, self._rounds = bags, features, folder, steps, rounds
        self._labels = np.array([bag.label == positive for bag in bags], np.float32)
        self._parts = list(dict.fromkeys(part for bag in bags for part in bag.parts))
        self._random = np.random.default_rng(seed)
        self._restain = RandStain(strength=0.5)
        self._restain.set_random_state(seed)

    def run(self) -> None:
        for name in (name for name in self._features.source.extractors if name != "imagenet"):
            logger.info("Tuning the %s extractor", name.replace("_", "-"))
            extractor, is_iterated = self._features.source.untuned(name), name == "iterated"
            if is_iterated:
                self._contrast(extractor)
            for _ in range(self._rounds if is_iterated else 1):
                self._learn_labels(extractor, self._label_by_attention(extractor, is_iterated))
            weights = io.BytesIO()
            torch.save({key: value.cpu().contiguous() for key, value in extractor.state_dict().items()}, weights)
            self._folder.guard.write(extractor_file(self._folder.path, name), weights.getvalue())

    def _contrast(self, extractor: Extractor) -> None:
        """SimCLR: two views of a patch must be nearer to each other than to the rest of the batch."""
        parts = [self._parts[index] for index in self._random.permutation(len(self._parts))[:_MOST_PATCHES]]
        each = _MOST_PATCHES // len(parts)
        pictures = [picture for part in parts for picture in islice(self._features.pictures(part), each)]
        projector = nn.Sequential(nn.Linear(extractor.width, 256), nn.ReLU(), nn.Linear(256, 64))

        def loss() -> torch.Tensor:
            chosen = [pictures[index] for index in self._random.permutation(len(pictures))[: _BATCH // 2]]
            points = functional.normalize(projector(extractor(self._views(chosen * 2, extractor, smallest=0.5))))
            likeness = (points @ points.T / _TEMPERATURE).fill_diagonal_(-torch.inf)
            return functional.cross_entropy(likeness, torch.arange(len(points), device=points.device).roll(len(chosen)))

        self._descend(extractor, projector, loss)

    def _label_by_attention(self, extractor: Extractor, with_least: bool) -> dict[Place, float]:
        found = embed([extractor], map(self._features.pictures, self._parts))
        embedded = {part: features for part, (features,) in zip(self._parts, found, strict=True)}
        bags = [torch.from_numpy(np.concatenate([embedded[part] for part in bag.parts])) for bag in self._bags]
        sample = torch.cat([bag[:64] for bag in bags]).float()
        mean, spread = sample.mean(dim=0), sample.var(dim=0).mean().sqrt() + 1e-6
        pooling = AttMil(extractor.width)
        optimizer = torch.optim.AdamW(pooling.parameters(), 5e-4, weight_decay=0.05, fused=True)
        for index in self._balanced(self._labels, _POOLING_EPOCHS * len(bags)):
            optimizer.zero_grad()
            pooling.loss(((bags[index] - mean) / spread)[None], torch.tensor([self._labels[index]])).backward()
            optimizer.step()

        labelled: dict[Place, float] = {}
        for index in self._random.permutation(len(bags)):
            places = [(part, number) for part in self._bags[index].parts for number in range(len(embedded[part]))]
            with torch.no_grad():
                order = pooling.eval().attention(pooling.embed((bags[index] - mean) / spread)[None])[0, :, 0].argsort()
            count = int(np.clip(len(places) // 16, 1, _PATCHES_PER_BAG))
            if with_least and len(places) > 1:
                labelled |= {places[number]: 0.0 for number in order[:count].tolist()}
            labelled |= {places[number]: float(self._labels[index]) for number in order[-count:].tolist()}
            if len(labelled) >= _MOST_PATCHES:
                break
        return labelled

    def _learn_labels(self, extractor: Extractor, labelled: dict[Place, float]) -> None:
        pictures, labels = [], []
        for part in dict.fromkeys(part for part, _ in labelled):
            for number, picture in enumerate(self._features.pictures(part)):
                if (part, number) in labelled:
                    pictures.append(picture)
                    labels.append(labelled[part, number])
        classifier = nn.Linear(extractor.width, 1)

        def loss() -> torch.Tensor:
            chosen = self._balanced(np.array(labels), min(_BATCH, len(labels)))
            logits = classifier(extractor(self._views([pictures[index] for index in chosen], extractor)))[:, 0]
            return functional.binary_cross_entropy_with_logits(logits, logits.new_tensor([labels[i] for i in chosen]))

        self._descend(extractor, classifier, loss)

    def _descend(self, extractor: Extractor, head: nn.Module, loss: Callable[[], torch.Tensor]) -> None:
        head.to(next(extractor.parameters()).device)
        groups = [{"params": extractor.tuned_parameters()}, {"params": head.parameters(), "lr": 10 * _LEARNING_RATE}]
        optimizer = torch.optim.AdamW(groups, _LEARNING_RATE, fused=True)  # type: ignore[arg-type]
        for _ in range(self._steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    def _balanced(self, labels: np.ndarray, count: int) -> np.ndarray:
        """Indices that are drawn so that both labels are equally likely."""
        chances = 1 / np.bincount(labels.astype(int))[labels.astype(int)]
        return self._random.choice(len(labels), count, p=chances / chances.sum())

    def _views(self, pictures: list[np.ndarray], extractor: Extractor, smallest: float = 0.9) -> torch.Tensor:
        """A batch of random squares, one of each picture, turned, flipped and restained."""
        side, views = min(pictures[0].shape[:2]), []
        for picture in pictures:
            size = round(min(picture.shape[:2]) * self._random.uniform(smallest, 1))
            top, left = (self._random.integers(extent - size + 1) for extent in picture.shape[:2])
            square = cv2.resize(picture[top : top + size, left : left + size], (side, side))
            turned = np.rot90(square, int(self._random.integers(4)))[:: self._random.choice([-1, 1])]
            views.append(np.asarray(self._restain(to_channels(turned))))
        return torch.from_numpy(np.stack(views)).to(
            next(extractor.parameters()).device, memory_format=torch.channels_last
        )
