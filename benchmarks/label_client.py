"""Start the Label server, and send it the requests of QuPath's MONAI Label extension 0.3.1, as read from its source.

The tests use this too.
"""

import http.client
import io
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus
from xml.etree import ElementTree

import numpy as np
import shapely
from PIL import Image

from stainseg_monai.core.geometry import Box
from stainseg_monai.nuclei.outlines import trace

_BOUNDARY = "170141183460469231731687303715884105727"


class Refused(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"{status} {body.decode()}")
        self.status = status


def outlines_of(labels: np.ndarray) -> list[np.ndarray]:
    return [ring[:-1] for ring in trace(np.pad(labels.astype(np.int32), 1))[0].closed_rings()]


def centred_in(box: Box, outlines: list[np.ndarray]) -> list[np.ndarray]:
    centres = shapely.get_coordinates(shapely.centroid([shapely.Polygon(outline) for outline in outlines]))
    return [
        o
        for o, (x, y) in zip(outlines, centres, strict=True)
        if box.left <= x < box.right and box.top <= y < box.bottom
    ]


def submitted_xml(outlines: list[np.ndarray], patch: Box | None = None, others: tuple = ()) -> bytes:
    """Coordinates are truncated, as QuPath's are. `others` are further shapes, each as (class, type, points)."""
    box = patch or Box(0, 0, 0, 0)
    root = ElementTree.Element("ASAP_Annotations")
    place = dict(zip("XYWH", map(str, (box.left, box.top, box.width, box.height)), strict=True))
    parent = ElementTree.SubElement(root, "Annotations", Name="", Description="", **place)
    nuclei = [("Nuclei", "Polygon", outline) for outline in (centred_in(patch, outlines) if patch else outlines)]
    for name, kind, points in (*nuclei, *others):
        shape = ElementTree.SubElement(parent, "Annotation", Name=name, Type=kind, PartOfGroup=name, Color="#00ff00")
        coordinates = ElementTree.SubElement(shape, "Coordinates")
        for order, (x, y) in enumerate(points):
            point = {"Order": str(order), "X": str(int(x) - box.left), "Y": str(int(y) - box.top)}
            ElementTree.SubElement(coordinates, "Coordinate", point)
    ElementTree.SubElement(root, "AnnotationGroups")
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def read_outlines(xml: bytes) -> list[np.ndarray]:
    return [
        np.array([[float(point.attrib["X"]), float(point.attrib["Y"])] for point in annotation[0]])
        for annotation in ElementTree.fromstring(xml).iter("Annotation")
    ]


def as_set(outlines: list[np.ndarray]) -> set[bytes]:
    return {np.asarray(outline, float).tobytes() for outline in outlines}


def png(rgb: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "png", compress_level=1)
    return file.getvalue()


def region_request(box: Box | None = None, **params: Any) -> dict[str, Any]:
    box = box or Box(0, 0, 0, 0)
    return {
        "level": 0,
        "location": [box.left, box.top],
        "size": [box.width, box.height],
        "tile_size": [1024, 1024],
        "min_poly_area": 30,
        "params": {"foreground": [], "background": [], "max_workers": 1, **params},
    }


class QuPath:
    def __init__(self, port: int) -> None:
        self.port = port

    def send(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> bytes:
        """JSON goes without a Content-Type, as QuPath's does."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=200)
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        if response.status != 200:
            raise Refused(response.status, content)
        return content

    def send_form(self, method: str, path: str, files: dict[str, tuple[str, bytes]], **fields: Any) -> bytes:
        parts = [(f'"{name}"; filename="{file}"', content) for name, (file, content) in files.items()]
        parts += [(f'"{name}"', json.dumps(value).encode()) for name, value in fields.items()]
        body = b"".join(
            f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name={name}\r\n\r\n".encode() + content + b"\r\n"
            for name, content in parts
        )
        headers = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
        return self.send(method, path, body + f"--{_BOUNDARY}--".encode(), headers)

    def info(self) -> dict[str, Any]:
        return json.loads(self.send("GET", "/info/"))

    def has_image(self, image: str) -> bool:
        try:
            self.send("HEAD", f"/datastore/image?image={quote_plus(image)}")
        except Refused:
            return False
        return True

    def annotate(self, image: str, box: Box | None = None, model: str = "stainseg_fast", **params: Any) -> bytes:
        path = f"/infer/wsi/{model}?output=asap&image={quote_plus(image)}"
        return self.send("POST", path, region_request(box, **params))

    def annotate_patch(self, rgb: np.ndarray, model: str = "stainseg_fast", **params: Any) -> bytes:
        files = {"file": ("patch1.png", png(rgb))}
        return self.send_form("POST", f"/infer/wsi_v2/{model}?output=asap", files, wsi=region_request(**params))

    def next_sample(self, strategy: str, image: str = "", size: tuple = (1024, 1024), **more: Any) -> tuple[str, Box]:
        request = {"image": image, "patch_size": size, "image_size": [0, 0], **more}
        sample = json.loads(self.send("POST", f"/activelearning/{strategy}", request))
        x, y, width, height = sample["bbox"]
        return sample["id"], Box(x, y, x + width, y + height)

    def save_image(self, name: str, content: bytes) -> str:
        path = f"/datastore/image?image={quote_plus(name)}"
        return json.loads(self.send_form("PUT", path, {"file": ("patch1.png", content)}, params={}))["image"]

    def save_label(self, image: str, xml: bytes) -> None:
        self.send_form(
            "PUT", f"/datastore/label?image={quote_plus(image)}", {"label": (f"{image}1.xml", xml)}, params={}
        )

    def submit_patch(self, image: str, rgb: np.ndarray, box: Box, outlines: list[np.ndarray]) -> str:
        """`rgb` and `outlines` are the whole image's."""
        name = f"{image}-patch-{box.left}_{box.top}_{box.width}_{box.height}"
        name = self.save_image(name, png(rgb[box.top : box.bottom, box.left : box.right]))
        self.save_label(name, submitted_xml(outlines, box))
        return name

    def train(self, model: str = "stainseg_fast", **params: Any) -> dict[str, Any]:
        return json.loads(self.send("POST", f"/train/{model}", params))


@contextmanager
def running_server(
    studies: Path, log: Path, *options: str, python: str | Path = sys.executable, **popen: Any
) -> Iterator[tuple[QuPath, subprocess.Popen]]:
    """`stainseg label` on a free port of the loopback address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, "-m", "stainseg_monai", "label", f"--studies={studies}", f"--port={port}", *options]
    with log.open("ab") as output, subprocess.Popen(command, stdout=output, stderr=output, **popen) as process:
        try:
            _wait_for(QuPath(port), process, log)
            yield QuPath(port), process
        finally:
            process.kill()


def _wait_for(client: QuPath, process: subprocess.Popen, log: Path) -> None:
    deadline = time.monotonic() + 200
    while process.poll() is None and time.monotonic() < deadline:
        try:
            client.info()
        except ConnectionError:
            time.sleep(0.1)
            continue
        except Refused:
            pass
        return
    raise RuntimeError(f"the server did not start:\n{log.read_text()}")
