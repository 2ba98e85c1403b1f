"""Tell a file's scans from its other images. Label and macro photos can name the patient, so they are never read."""

import re
from dataclasses import replace
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.slides.levels import show_same_field
from stainseg_monai.io.slides.slide import warn_once
from stainseg_monai.io.slides.stacks import Stack, is_reduction

_PHOTO = r"(label|macro|overview|preview|thumb|thumbnail|barcode)[\W_]*(image|img|photo)?[\W_\d]*"
_ONLY_PHOTO_WORDS = re.compile(rf"(.* - |.*\[|slide[\W_]*)?({_PHOTO}|map)", re.IGNORECASE)
_ENDS_AS_PHOTO = re.compile(rf"(?:(?P<slide>.*)[\W_])?{_PHOTO}", re.IGNORECASE)
_NAMED_AS_SCENE = re.compile(r"scene|region|\d+x(?!\d)", re.IGNORECASE)
_COARSEST_SCAN_MPP = 1.5  # objectives of 10× and up; photos and overview scans are coarser


def is_photo_title(title: str) -> bool:
    return bool(_ONLY_PHOTO_WORDS.fullmatch(title.strip()))


def is_photo_beside_slide(path: Path, slide_suffixes: frozenset[str]) -> bool:
    """Whether a picture is named like `NAME_macro.jpg` beside the slide NAME, or like `label.jpg` beside any slide."""
    if not (match := _ENDS_AS_PHOTO.fullmatch(path.stem)):
        return False
    slides = (file for file in path.parent.iterdir() if file.suffix.lower() in slide_suffixes)
    return any(
        match["slide"] in (None, slide.stem, slide.name, slide.stem.removesuffix(".ome"))
        for slide in slides
        if not _ENDS_AS_PHOTO.fullmatch(slide.stem)
    )


def only_photos(name: str) -> StainsegError:
    return StainsegError(
        f"{name}: going by its name, holds only a slide's label, overview or thumbnail; give the file with the scan"
    )


def scenes_among(name: str, stacks: list[Stack]) -> list[Stack]:
    """The separately scanned areas among a file's images, in the file's order, each with one field."""
    largest = max(stacks, key=_area)
    scans = [
        stack
        for stack in stacks
        if not is_photo_title(stack.title)
        and not (_ENDS_AS_PHOTO.fullmatch(stack.title.strip()) and not (stack is largest and _is_fine(stack)))
    ]
    if not scans:
        raise only_photos(name)
    if len(scans) > 1:
        scans = _certain_scans(name, _without_reduced_copies(scans))
    return [scene for stack in scans for scene in _split_fields(stack)]


def _area(stack: Stack) -> int:
    return stack.levels[0].area


def _is_fine(stack: Stack) -> bool:
    return bool(stack.pixel_size and stack.pixel_size.mean <= _COARSEST_SCAN_MPP)


def _without_reduced_copies(stacks: list[Stack]) -> list[Stack]:
    """Converters often store each pyramid level as an image of its own."""
    return [stack for stack in stacks if not _is_reduced_copy(stack, stacks)]


def _is_reduced_copy(stack: Stack, stacks: list[Stack]) -> bool:
    small = stack.levels[0]
    for other in sorted(stacks, key=_area):
        factor = max(other.levels[0].shape) / max(small.shape)
        if 1.4 < factor < 17 and is_reduction(small, other.levels[0]):
            # A level may be padded or cut short, so a factor near a whole number is taken to be that number.
            factor = round(factor) if abs(factor / round(factor) - 1) < 0.02 else factor
            try:
                fine, coarse = (image.opened(image.fields[0][:1])[0] for image in (other, stack))
                if show_same_field(fine, coarse, factor):
                    return True
            except StainsegError:  # reported if that image turns out to be a scene
                continue
    return False


def _certain_scans(name: str, stacks: list[Stack]) -> list[Stack]:
    """An image without a telling name could still be a photo, so it needs a sign that it is a scan."""
    main = max(stacks, key=lambda stack: (_is_fine(stack), stack.is_tiled, _area(stack)))
    scans = [stack for stack in stacks if stack is main or _is_scan_like(stack, main)]
    if left_out := len(stacks) - len(scans):
        warn_once(
            f"{name}: left out {left_out} of its images, which may be photos of the slide, as nothing marks them "
            "as scans; export any that is a scan as a file of its own"
        )
        scans = [replace(stack, facts={**stack.facts, "images_left_out": left_out}) for stack in scans]
    return scans


def _is_scan_like(stack: Stack, main: Stack) -> bool:
    if _NAMED_AS_SCENE.search(stack.title):
        return _is_fine(stack) or stack.pixel_size in (None, main.pixel_size)
    if main.is_tiled and not stack.is_tiled:
        return False
    has_form_of_scan = stack.levels[0] == main.levels[0] or len(stack.levels) > 1
    return _is_fine(stack) or (stack.pixel_size == main.pixel_size and has_form_of_scan)


def _split_fields(stack: Stack) -> list[Stack]:
    """Pages or time points that all show the same tissue are focal planes. Otherwise each is a scene."""
    if len(stack.fields) == 1:
        return [stack]
    pages = stack.opened([planes[0] for planes in stack.fields])
    middle = pages.pop(len(pages) // 2)
    if all(show_same_field(page, middle) for page in pages):
        return [replace(stack, fields=[[plane for planes in stack.fields for plane in planes]])]
    return [replace(stack, fields=[planes]) for planes in stack.fields]
