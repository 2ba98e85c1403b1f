"""The normalizers. Each is fitted once to a slide, and then maps any of its pixels."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.detector import Detection, Detector, Patch
from stainseg_monai.analysis.guidance import WholeImage, describe_reference, guide_of_slide
from stainseg_monai.analysis.learnt_stain import estimated_source, recorded_source
from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.restaining import Restainer, restained_tissue
from stainseg_monai.core.bundle import Bundle, is_shipped
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain import guided
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.mapping import FittedColourMap
from stainseg_monai.stain.methods import DEFAULT_METHOD, METHOD_NAMES, METHODS
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.source_stain import SourceStain, UnlikeSourceError

logger = logging.getLogger(__name__)

_GENERATOR_TILE = 1024


class Seen(NamedTuple):
    """What the detector saw of a tile, and what it made of it."""

    patch: Patch
    detection: Detection


class FittedNormalizer:
    """A normalizer fitted to one slide. This one applies a colour map, or without one leaves the pixels as they are."""

    needs_detection = False  # whether the detector must run on every tile with tissue, even outside the region
    inferred: WholeImage | None = None  # the guide's pass over a small image

    def __init__(self, slide: Slide, colour_map: ColourMap | None = None) -> None:
        self.slide, self.colour_map = slide, colour_map

    def read(self, box: Box) -> np.ndarray:
        """The normalized H×W×3 uint8 pixels of any box of the slide."""
        return self.tile(self.slide.read(box), box, None)

    def read_whole(self) -> np.ndarray:
        """The normalized pixels of the whole image, for when nothing else will be read."""
        raw = self.slide.read(self.slide.bounds)
        return self.colour_map.once(raw) if self.colour_map else raw

    def tile(self, raw: np.ndarray, window: Box, seen: Seen | None) -> np.ndarray:
        """The same for a tile's `window`, whose `raw` pixels have been read already."""
        return self.colour_map(raw) if self.colour_map else np.ascontiguousarray(raw)


class Normalizer(ABC):
    """A way to take any slide to one stain. Making one, and fitting a classical one, runs no network.

    Args:
        name: what the summary calls it.
        reference: the stain that it leads to, against which hematoxylin is measured.
    """

    is_generator = False
    models: tuple[Model, ...] = ()  # the networks that it runs

    def __init__(self, name: str, reference: Reference) -> None:
        self.name, self.reference = name, reference

    @abstractmethod
    def fit(self, slide: Slide, sample: ColourSample, pixel_size: PixelSize | None = None) -> FittedNormalizer:
        """Fit to the colours in `sample`. Only a normalizer that runs a network needs the pixel size."""

    def fitted_to(self, images: Sequence[Path | np.ndarray], pixel_size: PixelSize | None) -> "Normalizer":
        """A normalizer that gives every image the one colour map that suits these, such as the tiles of one slide."""
        sample = ColourSample.of_images(images)
        with open_slide(sample.images[0] if sample.images else images[0]) as slide:
            return FixedNormalizer(self.name, self.reference, self.fit(slide, sample, pixel_size).colour_map)

    @cached_property
    def id(self) -> str:
        """Changes whenever the normalized pixels would, whatever the files are called."""
        return hashlib.sha256(self._content() + self.reference.to_json()).hexdigest()

    def _content(self) -> bytes:
        return self.name.encode()


class MethodNormalizer(Normalizer):
    """Fits a colour map by one of the classical methods, which `name` names."""

    def fit(self, slide: Slide, sample: ColourSample, pixel_size: PixelSize | None = None) -> FittedNormalizer:
        return FittedNormalizer(slide, self.reference.colour_map(sample, self.name))


class GuidedNormalizer(Normalizer):
    """Fits a colour map to the colours inside and between the nuclei that `detector` finds in a sample of the slide."""

    def __init__(self, reference: Reference, detector: Detector) -> None:
        super().__init__(guided.GUIDED, reference)
        self._detector, self.models = detector, (detector,)

    def fit(self, slide: Slide, sample: ColourSample, pixel_size: PixelSize | None = None) -> FittedNormalizer:
        pixel_size = pixel_size or slide.pixel_size()
        fitted = FittedNormalizer(slide)
        if not sample.is_blank:
            source, fitted.inferred = guide_of_slide(self._detector, slide, sample, pixel_size)
            if source:
                target = describe_reference(self._detector, self.reference, pixel_size)
                transfer = partial(guided.transfer, source=source, reference=target)
                fitted.colour_map = FittedColourMap(transfer, sample.stained, sample.glass)
        return fitted

    def _content(self) -> bytes:
        return f"{self.name} {self._detector.id}".encode()


class FixedNormalizer(Normalizer):
    """Applies the same colour map to every slide, or none at all."""

    def __init__(self, name: str, reference: Reference, colour_map: ColourMap | None = None) -> None:
        super().__init__(name, reference)
        self.colour_map = colour_map

    def fit(self, slide: Slide, sample: ColourSample, pixel_size: PixelSize | None = None) -> FittedNormalizer:
        return FittedNormalizer(slide, self.colour_map)

    def _content(self) -> bytes:
        return self.colour_map.outputs.tobytes() if self.colour_map else super()._content()


class GeneratorNormalizer(Normalizer):
    """Takes a slide to the stain that a generator learnt from, by a fitted colour map, and restains it with that.

    If the generator is the detector itself and the slide needs no map, one pass gives both the nuclei and the colours.

    Args:
        generator: the network.
        is_named: whether the user chose it as the normalizer. If it only came with the model, an image that it cannot
            restain keeps its colours, with a warning, so that its nuclei are still found.
    """

    is_generator = True

    def __init__(self, generator: Model, is_named: bool = True) -> None:
        bundle = generator.bundle
        super().__init__(f"generator {bundle.provenance['name']}", Reference.open(bundle.reference_file))
        self.generator, self.models, self._is_named = generator, (generator,), is_named
        self._recorded_source = recorded_source(bundle)
        self._shared_sample: ColourSample | None = None

    @cached_property
    def source(self) -> SourceStain:
        return self._recorded_source or estimated_source(self.generator)

    def fit(self, slide: Slide, sample: ColourSample, pixel_size: PixelSize | None = None) -> FittedNormalizer:
        sample = self._shared_sample or sample
        try:
            to_source = self.source.colour_map(sample, slide.name)
        except UnlikeSourceError as error:
            if self._is_named:
                raise
            logger.warning("%s. It keeps its colours.", error)
            return FittedNormalizer(slide)
        if sample.is_blank:
            return FittedNormalizer(slide)
        return _FittedGenerator(self.generator, slide, sample.glass, pixel_size or slide.pixel_size(), to_source)

    def fitted_to(self, images: Sequence[Path | np.ndarray], pixel_size: PixelSize | None) -> "Normalizer":
        shared = GeneratorNormalizer(self.generator, self._is_named)
        shared._shared_sample = replace(ColourSample.of_images(images), images=())
        return shared

    def _content(self) -> bytes:
        source = self._recorded_source and self._recorded_source.stain.to_plain()
        shared = self._shared_sample.stained.tobytes() if self._shared_sample else b""
        return f"{self.generator.id} from {source}".encode() + shared


class _FittedGenerator(FittedNormalizer):
    def __init__(
        self, generator: Model, slide: Slide, glass: np.ndarray, pixel_size: PixelSize, to_source: ColourMap | None
    ) -> None:
        super().__init__(slide)
        self._restainer = Restainer(generator, slide, pixel_size, glass, to_source)
        self._glass, self._colour_channels = glass, generator.spec.colour_channels
        self.needs_detection = isinstance(generator, Detector) and to_source is None

    def read(self, box: Box) -> np.ndarray:
        return self._restainer(box)

    def read_whole(self) -> np.ndarray:
        """Tile by tile, as a network needs far more memory than its input takes."""
        bounds = self.slide.bounds
        restained = np.empty((*bounds.shape, 3), np.uint8)
        for cell in bounds.cells(_GENERATOR_TILE, _GENERATOR_TILE):
            restained[cell.clip(bounds).within(bounds)] = self.read(cell.clip(bounds))
        return restained

    def tile(self, raw: np.ndarray, window: Box, seen: Seen | None) -> np.ndarray:
        if not self.needs_detection:
            return self._restainer(window)
        restained = raw.copy()
        if seen:
            patch, colours = seen.patch, seen.detection.maps[self._colour_channels]
            part = restained_tissue(patch.rgb, patch.model_rgb, colours, self._glass, patch.placement.grid)
            restained[patch.placement.window.within(window)] = part
        return restained


def open_normalizer(options: Options, detector: Detector | None = None) -> Normalizer:
    """The normalizer that `options` name. By default it is the model itself if that restains, or else a method."""
    if isinstance(options.normalizer, Normalizer):
        return options.normalizer
    detector = detector or Detector(options)
    chosen, has_reference = options.normalizer, options.reference is not None
    if chosen is None:
        chosen = detector.bundle if detector.spec.restains and not has_reference else DEFAULT_METHOD
    name = str(chosen).lower()
    if name in (*METHOD_NAMES, "none") or name.endswith(".cube"):
        reference = Reference.open(options.reference if has_reference else detector.bundle.reference_file)
        if name == guided.GUIDED:
            return GuidedNormalizer(reference, detector)
        if name in METHODS:
            return MethodNormalizer(name, reference)
        if name == "none":
            return FixedNormalizer(name, reference)
        return FixedNormalizer(Path(chosen).name, reference, ColourMap.from_cube(chosen))
    if not (isinstance(chosen, Bundle) or is_shipped(chosen) or Path(chosen).is_dir()):
        raise StainsegError(
            f"unknown normalizer {str(chosen)!r}; use {', '.join(METHOD_NAMES)}, none, a .cube file or a bundle"
        )
    bundle = Bundle.find(chosen)
    shown = bundle.root if isinstance(chosen, Bundle) else chosen
    if not bundle.restains:
        raise StainsegError(f"{shown}: does not restain; name a trained HDGAN, teacher or student")
    if has_reference:
        raise StainsegError(f"{shown}: a generator knows only the stain it learnt; leave out --reference")
    generator = detector if bundle.checksum == detector.bundle.checksum else Model(bundle, options)
    return GeneratorNormalizer(generator, is_named=options.normalizer is not None)
