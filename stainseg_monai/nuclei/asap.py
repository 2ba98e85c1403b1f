"""Nuclei as ASAP's XML, with a group for each class. It is written as text, since so large a tree is slow."""

from collections.abc import Mapping
from xml.sax.saxutils import quoteattr

import numpy as np

from stainseg_monai.nuclei.instances import Nuclei, ranges

ASAP_START = b'<?xml version="1.0" encoding="UTF-8"?>\n<ASAP_Annotations>\n'


def asap_annotations(nuclei: Nuclei, colours: Mapping[str, str], first_id: int | None = None) -> bytes:
    """An `Annotation` element for each nucleus, named after its id or, without a `first_id`, after its class."""
    if not len(nuclei):
        return b""
    classes = [(quoteattr(name).replace("%", "%%"), colour) for name, colour in colours.items()]
    name = "{0}" if first_id is None else '"%d"'
    opening = f'<Annotation Name={name} Type="Polygon" PartOfGroup={{0}} Color="{{1}}"><Coordinates>'
    # One template holds every element: each vertex's own, and its ring's opening before it or its closing after it.
    order = ranges(np.zeros_like(nuclei.ring_sizes), nuclei.ring_sizes)
    points = [f'<Coordinate Order="{place}" X="%.2f" Y="%.2f"/>' for place in range(order.max() + 1)]
    parts = np.array(points, object)[order]
    parts[nuclei.ring_starts] = np.array([opening.format(*kind) + points[0] for kind in classes], object)[nuclei.types]
    parts[nuclei.ring_starts + nuclei.ring_sizes - 1] += "</Coordinates></Annotation>\n"
    values = nuclei.vertices.ravel()
    if first_id is not None:
        values = np.insert(values, 2 * nuclei.ring_starts, np.arange(len(nuclei)) + first_id)
    return ("".join(parts) % tuple(values.tolist())).encode()


def asap_end(colours: Mapping[str, str]) -> bytes:
    """What follows the last `Annotation`."""
    groups = (
        f'<Group Name={quoteattr(name)} PartOfGroup="None" Color="{colour}"><Attributes/></Group>\n'
        for name, colour in colours.items()
    )
    return f"</Annotations>\n<AnnotationGroups>\n{''.join(groups)}</AnnotationGroups>\n</ASAP_Annotations>\n".encode()
