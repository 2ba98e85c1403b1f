"""The names that a summary's `flags` can hold, with the explanation that tables and pages show for each."""

BLUR, FOLD, PEN, SCALE, NO_H_AND_E = "blur", "fold", "pen", "scale", "no H&E"

FLAGS: dict[str, str] = {
    BLUR: "Part of the tissue is out of focus. It is left out of counts and densities; scan again to include it.",
    FOLD: "Part of the tissue is folded or too dark to read. It is left out of counts and densities.",
    PEN: "Marker ink was found. What lies under it is left out of counts and densities.",
    SCALE: "The size of the nuclei contradicts the pixel size, so counts and areas may be wrong. Check the pixel size.",
    NO_H_AND_E: "The image shows no H&E. Its colours were left as they are, and nuclei found in it are unreliable.",
}


def contradicts_pixel_size(nuclei: int, median_area_um2: float | None) -> bool:
    """Whether nuclei of this median area are implausible. A few may all be of one odd kind, so they get more room."""
    if median_area_um2 is None or nuclei < 20:
        return False
    smallest, largest = (13, 48) if nuclei >= 60 else (11, 65)
    return not smallest <= median_area_um2 <= largest
