"""An input of any command, with all that its manifest and the command's options say about it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.content import content_id
from stainseg_monai.io.slides.opening import files_of_slide, open_slide
from stainseg_monai.io.slides.slide import Slide

_ITEM_KEYS = ("image", "mpp", "region", "scene", "columns", "listed_in")


@dataclass(frozen=True)
class Source:
    """One image to work on.

    Attributes:
        image: an image or slide file, one file of a DICOM series, or an OME-Zarr folder.
        label: its nuclei, as a mask or as outlines.
        mpp: the stated µm per pixel, which wins over the file's own.
        patient: the manifest's patient, as it is spelt there.
        split: `train`, `validation` or `test`, however the manifest spells it. Any other name is in lower case.
        region: the annotation or mask within which nuclei count.
        types: a map of its nuclei's types.
        points: a list of typed points, one for each nucleus.
        scene: which of the file's scenes, counted from 0. None means that none was chosen, and opens the first.
        default_mpp: the µm per pixel to use if none is stated and the file records no plausible one.
        columns: the manifest's cells under their own headings, but for the image, pixel size, region and scene.
        listed_in: the manifest or folder that it was found in.
        mpp_is_shared: whether `mpp` came from `--mpp`, rather than from its own row of a manifest.
    """

    image: Path
    label: Path | None = None
    mpp: float | None = None
    patient: str | None = None
    split: str | None = None
    region: Path | None = None
    types: Path | None = None
    points: Path | None = None
    scene: int | None = None
    default_mpp: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    listed_in: Path | None = field(default=None, compare=False)
    mpp_is_shared: bool = field(default=False, compare=False)

    @property
    def scene_name(self) -> str:
        return "" if self.scene is None else f"scene{self.scene + 1}"

    @property
    def name(self) -> str:
        """The file's name and any scene, for messages."""
        return f"{self.image.name} {self.scene_name}".rstrip()

    @property
    def files(self) -> list[Path]:
        """All that a command reads for it, and so must not replace."""
        manifest = self.listed_in if self.listed_in and self.listed_in.is_file() else None
        others = (self.label, self.region, self.types, self.points, manifest)
        return [*files_of_slide(self.image), *filter(None, others)]

    @property
    def relative_path(self) -> Path:
        """Its path below the folder, or the manifest's folder, that it was listed in. Otherwise its name."""
        if self.listed_in:
            folder = self.listed_in if self.listed_in.is_dir() else self.listed_in.parent
            if self.image.is_relative_to(folder) and ".." not in self.image.relative_to(folder).parts:
                return self.image.relative_to(folder)
        return Path(self.image.name)

    def as_item(self) -> dict[str, Any]:
        """As the item of a MONAI dataset. It has no None and no `Path`, so that a `DataLoader` can collate it."""
        given = {name: value for name in _ITEM_KEYS if (value := getattr(self, name)) is not None}
        return {name: str(value) if isinstance(value, Path) else value for name, value in given.items()}

    @classmethod
    def from_item(cls, item: Mapping[str, Any]) -> "Source":
        """The reverse of `as_item`. Only `image` is required."""
        given = {name: item[name] for name in _ITEM_KEYS if item.get(name) not in (None, "")}
        given.update({name: Path(given[name]) for name in ("image", "region", "listed_in") if name in given})
        return cls(**given)

    def content_id(self) -> str:
        """A quick digest of the image's files, which depends on neither their folder nor their names."""
        with self.open() as slide:
            return content_id(self.image, slide.bounds.area)

    def open(self) -> Slide:
        return open_slide(self.image, self.scene or 0)

    def pixel_size(self, slide: Slide) -> PixelSize:
        """The stated size, else the file's own, else the default."""
        return slide.pixel_size(self.default_mpp if self.mpp_source(slide) == "default" else self.mpp)

    def mpp_source(self, slide: Slide) -> str:
        """Where `pixel_size` comes from: `stated`, `file` or `default`."""
        if self.mpp is not None:
            return "stated"
        return "file" if self.default_mpp is None or recorded_size(slide) else "default"

    def with_options(
        self, mpp: float | None = None, default_mpp: float | None = None, region: str | os.PathLike | None = None
    ) -> "Source":
        """Fill in a command's options where the manifest's row says nothing."""
        mpp, default_mpp = (None if size is None else PixelSize.stated(size).x for size in (mpp, default_mpp))
        return replace(
            self,
            mpp=self.mpp or mpp,
            mpp_is_shared=self.mpp_is_shared or (self.mpp is None and mpp is not None),
            default_mpp=self.default_mpp or default_mpp,
            region=self.region or (None if region is None else Path(region)),
        )


def files_of(sources: Iterable[Source]) -> list[Path]:
    """The inputs to give to a `Guard`."""
    return [file for source in sources for file in source.files]


def recorded_size(slide: Slide) -> PixelSize | None:
    """The file's own pixel size, unless it is implausible, as the 72 dpi of a picture is."""
    return slide.recorded_size if slide.recorded_size and slide.recorded_size.plausible else None


def check_shared_mpp(recorded: Sequence[tuple[Source, PixelSize | None]]) -> None:
    """Refuse an `--mpp` that some inputs need and others contradict, since it was hardly meant for those others.

    Args:
        recorded: each source, with the `recorded_size` of its slide.
    """
    shared = [(source, size) for source, size in recorded if source.mpp_is_shared and source.mpp]
    if needy := next((source for source, size in shared if size is None), None):
        for source, size in shared:
            if size and not np.allclose(PixelSize.stated(source.mpp), size, rtol=0.02):
                raise StainsegError(
                    f"--mpp {source.mpp:g} would also override the {size.mean:.4g} µm/px that {source.image} records; "
                    f"use --default_mpp {source.mpp:g} for files that record none, such as {needy.image.name}, or "
                    "give each image its mpp in a manifest"
                )
