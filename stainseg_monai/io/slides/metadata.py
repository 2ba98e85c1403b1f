"""Pixel sizes and channels, as OME-XML, ImageJ, Aperio and plain TIFF tags record them."""

import re
import struct
import unicodedata
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import tifffile
from tifffile import RESUNIT

from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.slides.pixels import Channel

_MICRONS_PER_TIFF_UNIT = {RESUNIT.INCH: 25400, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3, RESUNIT.MICROMETER: 1}
_MICRONS_PER_UNIT = {
    r"[μu]m?|microns?|micromet(er|re)s?": 1,
    r"nm|nanomet(er|re)s?": 1e-3,
    r"mm|millimet(er|re)s?": 1e3,
    r"cm|centimet(er|re)s?": 1e4,
    r"m|met(er|re)s?": 1e6,
    r"in|inch(es)?": 25400,
}


class Description(NamedTuple):
    """What a header says of one image."""

    title: str
    pixel_size: PixelSize | None
    channels: list[Channel]


def microns_per(unit: object) -> float | None:
    """The length of a unit by any of its spellings, or None if it is no length."""
    # ImageJ escapes the micro sign, and NFKC makes that sign a Greek mu.
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), str(unit))
    text = unicodedata.normalize("NFKC", text).strip().lower()
    return next((microns for names, microns in _MICRONS_PER_UNIT.items() if re.fullmatch(names, text)), None)


def scaled_size(x: float, y: float, x_unit: float | None, y_unit: float | None) -> PixelSize | None:
    """From two lengths and the microns in their units. The rounding undoes the error of that product."""
    return PixelSize(round(x * x_unit, 12), round(y * y_unit, 12)) if x and y and x_unit and y_unit else None


def ome_descriptions(xml: str | bytes) -> list[Description]:
    return [
        Description(
            image.get("Name", ""), _ome_pixel_size(pixels), list(map(_ome_channel, pixels.findall("{*}Channel")))
        )
        for image in ElementTree.fromstring(xml).findall("{*}Image")
        if (pixels := image.find("{*}Pixels")) is not None
    ]


def ome_file_names(path: Path) -> list[str]:
    """The files over which an OME-TIFF says that its planes are spread. Empty if it is damaged or no OME-TIFF."""
    try:
        with tifffile.TiffFile(path) as tiff:
            places = ElementTree.fromstring(tiff.ome_metadata or "<none/>").iterfind(".//{*}TiffData/{*}UUID")
            return sorted({Path(name).name for place in places if (name := place.get("FileName"))})
    except (OSError, ValueError, LookupError, SyntaxError, struct.error):
        return []


def _ome_pixel_size(pixels: ElementTree.Element) -> PixelSize | None:
    x, unit = pixels.get("PhysicalSizeX", 0), pixels.get("PhysicalSizeXUnit", "µm")
    y, y_unit = pixels.get("PhysicalSizeY", x), pixels.get("PhysicalSizeYUnit", unit)
    return scaled_size(float(x), float(y), microns_per(unit), microns_per(y_unit))


def _ome_channel(channel: ElementTree.Element) -> Channel:
    rgba = (int(channel.get("Color", -1)) % 2**32).to_bytes(4)
    methods = channel.get("IlluminationType", "") + channel.get("ContrastMethod", "")
    return Channel(channel.get("Name", ""), tuple(rgba[:3]), "fluorescence" in methods.lower())


def tiff_descriptions(tiff: tifffile.TiffFile) -> list[Description]:
    """One for each of the file's series."""
    from_tags = [_described_by_tags(tiff, series) for series in tiff.series]
    if tiff.series[0].kind != "ome":
        return from_tags
    from_xml = ome_descriptions(tiff.ome_metadata)
    if len(from_xml) != len(from_tags):
        raise ValueError("some of the images that its header lists are missing")
    return [
        xml._replace(pixel_size=xml.pixel_size or tags.pixel_size)
        for xml, tags in zip(from_xml, from_tags, strict=True)
    ]


def page_title(page: tifffile.TiffPage) -> str:
    """The part of a page's tags in which scanners say that it is a label, macro or thumbnail."""
    if match := re.search(r"<ImageType>(\w+)<|^Aperio.*\s(label|macro) \d+x\d+", page.description, re.DOTALL):
        return match[1] or match[2]
    title = page.tags.valueof("PageName") or page.description.partition("\n")[0]
    return re.sub(r"( \d+x\d+| ?-offset.*)$", "", str(title)[:200])


def _described_by_tags(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> Description:
    page = series.keyframe
    # tifffile names the first page "Baseline" in some formats, whatever it holds.
    title = series.name if series.name not in ("", "Baseline") else page_title(page)
    imagej = tiff.imagej_metadata or {}
    colours = [tuple(table[:, -1].tolist()) for table in imagej.get("LUTs", []) if table.ndim == 2]
    count = imagej.get("channels", 0)
    labels = [*imagej.get("Labels", []), *[""] * count]
    channels = [Channel(labels[index], colours[index] if colours[index:] else ()) for index in range(count)]
    return Description(title, _tagged_pixel_size(page, imagej), channels)


def _tagged_pixel_size(page: tifffile.TiffPage, imagej: dict) -> PixelSize | None:
    if page.is_svs and (match := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description)):
        return PixelSize(*[float(match[1].replace(",", "."))] * 2)
    if "XResolution" not in page.tags or 0 in page.resolution:
        return None
    unit = microns_per(imagej.get("unit")) or _MICRONS_PER_TIFF_UNIT.get(page.resolutionunit)
    y_unit = microns_per(imagej.get("yunit")) or unit
    return scaled_size(1 / page.resolution[0], 1 / page.resolution[1], unit, y_unit)
