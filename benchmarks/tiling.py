"""Check that the tile size changes neither nuclei nor colours: python benchmarks/tiling.py"""

import numpy as np
from common import DATA, print_table

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores


def main() -> None:
    fields = [read_image(file) for file in sorted((DATA / "nuclei/monuseg/train/images").iterdir())[:9]]
    images = {
        "CMU-1-Small-Region": (read_image(DATA / "formats/slides/CMU-1-Small-Region.svs"), 0.499),
        "3×3 MoNuSeg fields": (np.vstack([np.hstack(fields[row : row + 3]) for row in (0, 3, 6)]), 0.263),
    }
    rows = []
    for name, (rgb, mpp) in images.items():
        whole = Analyzer(tile_size=4096)(rgb, mpp)
        for tile_size in (256, 700):
            tiled = Analyzer(tile_size=tile_size)(rgb, mpp)
            colour_gap = int(np.abs(np.int16(tiled.normalized) - whole.normalized).max())
            agreement = segmentation_scores(tiled.labels, whole.labels)["pq"]
            rows.append((name, tile_size, tiled.count, whole.count, f"{agreement:.5f}", colour_gap))
    print_table(["Image", "Tile size", "Nuclei", "As one tile", "PQ between them", "Largest colour difference"], rows)


if __name__ == "__main__":
    main()
