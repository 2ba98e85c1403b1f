"""A scanner's file, made from scratch."""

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
