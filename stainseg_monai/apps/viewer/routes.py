"""What `stainseg view` answers at each path."""

from collections.abc import Mapping

from stainseg_monai.apps.viewer.overlays import left_out_picture, read_regions
from stainseg_monai.apps.viewer.replies import NotFound, Reply, json_reply, static_file
from stainseg_monai.apps.viewer.results import Results
from stainseg_monai.apps.viewer.tiles import tile_reply
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box

Query = Mapping[str, str]


def answer(results: Results, path: str, query: Query) -> Reply:
    if path == "/":
        return static_file("view.html")
    if path.startswith("/static/"):
        return static_file(path.removeprefix("/static/"))
    if path == "/viewer/slides":
        return json_reply(results.listed())
    if not path.startswith("/viewer/"):
        raise NotFound(f"{path}: no such page; the viewer is at /")
    result = results.open(name := query.get("slide", ""))
    colouring = query.get("colour", "density"), _integers(query, "hide")
    match path.removeprefix("/viewer/"):
        case "slide":
            return json_reply({"name": name, **result.describe()})
        case "tile":
            factor, column, row = (_integers(query, key, 1)[0] for key in ("factor", "column", "row"))
            return tile_reply(result.stain(query.get("stain", "")), factor, column, row)
        case "outlines":
            return json_reply(result.nuclei.in_view(Box(*_integers(query, "box", 4)), *colouring))
        case "density":
            return json_reply(result.nuclei.density(*colouring))
        case "nucleus":
            return json_reply(result.nuclei.one(*_integers(query, "id", 1)))
        case "regions":
            return json_reply(read_regions(result.file("regions.geojson"), result.summary))
        case "left_out":
            return left_out_picture(result.file("left_out.png"))
    raise NotFound(f"{path}: no such page; the viewer is at /")


def _integers(query: Query, key: str, count: int | None = None) -> tuple[int, ...]:
    words = query[key].split(",") if query.get(key) else []
    if count not in (None, len(words)) or not all(word.removeprefix("-").isdecimal() for word in words):
        raise StainsegError(f"{key} takes {count or 'only'} whole numbers, with commas between them")
    return tuple(map(int, words))
