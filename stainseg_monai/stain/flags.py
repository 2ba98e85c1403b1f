"""The names that a summary's `flags` can hold, with the explanation that tables and pages show for each."""

BLUR, FOLD, PEN, SCALE, NO_H_AND_E = "blur", "fold", "pen", "scale", "no H&E"

FLAGS: dict[str, str] = {
    BLUR: "Part of the tissue is out of focus. It is left out of counts and densities; scan again to include it.",
    FOLD: "Part of the tissue is folded or too dark to read. It is left out of counts and densities.",
    PEN: "Marker ink was found. What lies under it is left out of counts and densities.",
    SCALE: "The size of the nuclei contradicts the pixel size, so counts and areas may be wrong. Check the pixel size.",
    NO_H_AND_E: "The image shows no H&E. Its colours were left as they are, and nuclei found in it are unreliable.",
}
