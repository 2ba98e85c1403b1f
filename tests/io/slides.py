"""Scanners' files, made from scratch."""

import zlib

import cv2
import numpy as np
import tifffile

_LEICA = """<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="400000" sizeY="250000"><image>
<pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
<view sizeX="{across}" sizeY="{down}" offsetX="{left}" offsetY="{top}"/>
<scanSettings><illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
<objectiveSettings><objective>{objective}</objective></objectiveSettings>
</scanSettings></image></collection></scn>"""


def leica_slide(path, rgb, left, top, objective=20):
    """A canvas of 800×500 pixels at 0.5 µm, of which only `rgb` was scanned. The format counts in nanometres."""
    height, width = rgb.shape[:2]
    view = {"across": width * 500, "down": height * 500, "left": left * 500, "top": top * 500}
    description = _LEICA.format(width=width, height=height, objective=objective, **view)
    spacing = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, rgb, tile=(64, 64), compression="zlib", description=description, metadata=None, **spacing)
    return path


def blurred(rgb, sigma):
    return cv2.GaussianBlur(rgb, (0, 0), sigma)


def ome_tiff(path, *images):
    """Each image is its name, its pixels, its µm per pixel or None, and then optionally options for the writer."""
    with tifffile.TiffWriter(path, ome=True) as writer:
        for name, pixels, mpp, *options in images:
            size = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            writer.write(pixels, photometric="rgb", metadata={"Name": name, **size}, **dict(*options))
    return path


def czi_file(path, scenes, mpp=0.5, fields=((0, 100), (90, None))):
    """`scenes` maps each scene's corner to its focal planes. `fields` are the columns of each camera field."""
    from pylibCZIrw import czi

    with czi.create_czi(str(path)) as writer:
        for scene, ((x, y), planes) in enumerate(scenes.items()):
            for z, rgb in enumerate(planes):
                for left, right in fields:
                    field = np.ascontiguousarray(rgb[:, left:right, ::-1])
                    writer.write(field, (x + left, y), {"C": 0, "T": 0, "Z": z}, scene=scene)
        writer.write_metadata(scale_x=mpp * 1e-6, scale_y=mpp * 1e-6)
    return path


def sparse_tiff(path, rgb, present):
    """A TIFF that stores only those of its tiles of 32² that touch the box `present`."""
    height, width = rgb.shape[:2]
    padded = np.pad(rgb, [(0, -height % 32), (0, -width % 32), (0, 0)])
    corners = [(x, y) for y in range(0, height, 32) for x in range(0, width, 32)]
    stored = {tile[:2] for tile in present.cells(32, 32)}
    tiles = (padded[y : y + 32, x : x + 32].tobytes() if (x, y) in stored else b"" for x, y in corners)
    tifffile.imwrite(path, map(_deflated, tiles), shape=rgb.shape, dtype="u1", tile=(32, 32), compression="zlib")
    return path


def _deflated(tile):
    return tile and zlib.compress(tile)
