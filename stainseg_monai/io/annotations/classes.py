"""Names for the classes in labels, and how they match a model's types."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.points import CLASS_HEADINGS, class_text, column_headed
from stainseg_monai.io.tables import plain_heading, read_table

CLASS_FILES = ("classes.json", "classes.csv")
_VALUE_HEADINGS = ("value", "number", "id", "index", "code")
_NO_CLASS = {"background", "nolabe", "ignore"}
_EXAMPLE = 'give pairs such as "1=immune,2=epithelial", or a file that holds {"1": "immune", "2": "epithelial"}'
_SYNONYMS = {
    "epithelial": "tumor tumour epithelium neoplastic malignant cancer",
    "immune": "inflammatory lymphocyte lymphocytic leukocyte plasma macrophage neutrophil eosinophil til",
    "stromal": "stroma spindle spindle-shaped fibroblast connective muscle endothelial",
}


def read_class_names(given: str | Path | Mapping | None = None, beside: str | Path | None = None) -> dict[str, str]:
    """New names for class numbers or names. Several may share a new name, and "" leaves nuclei without a class.

    Args:
        given: pairs such as `1=immune,Tumor=epithelial`, a mapping, or a JSON or CSV file.
        beside: a labelled folder or a manifest. Its `classes.json` or `classes.csv` is used if nothing is given.
    """
    if not given and beside:
        folder = Path(beside) if Path(beside).is_dir() else Path(beside).parent
        given = next((folder / name for name in CLASS_FILES if (folder / name).is_file()), None)
    if not given:
        return {}
    if isinstance(given, Mapping):
        pairs: Iterable[tuple[Any, Any]] = given.items()
    elif isinstance(given, str) and "=" in given:
        if not all("=" in pair for pair in given.split(",")):
            raise StainsegError(f"classes {given!r}: a pair has no '='; {_EXAMPLE}")
        pairs = [pair.partition("=")[::2] for pair in given.split(",")]
    elif not Path(given).is_file():
        raise StainsegError(f"{given}: no such file of classes; {_EXAMPLE}")
    else:
        pairs = _json_pairs(Path(given)) if Path(given).suffix.lower() == ".json" else _table_pairs(Path(given))
    names = {class_text(str(old)): str(new or "").strip() for old, new in pairs}
    return {old: "" if new.casefold() in _NO_CLASS else new for old, new in names.items()}


def _json_pairs(path: Path) -> list[tuple[Any, Any]]:
    """Numbers to names, names to numbers, or HoVer-Net's `type_info.json`, which gives each a name and a colour."""
    try:
        named = {
            key: value[0] if isinstance(value, list) else value for key, value in json.loads(path.read_bytes()).items()
        }
        if not all(isinstance(value, str | int | None) for value in named.values()):
            raise ValueError("a name is not text")
    except (ValueError, AttributeError, IndexError) as error:
        raise StainsegError(f"{path}: cannot be read as classes ({error}); {_EXAMPLE}") from error
    return [(value, key) if isinstance(value, int) else (key, value) for key, value in named.items()]


def _table_pairs(path: Path) -> list[tuple[str, str]]:
    spelt, rows = read_table(path, _VALUE_HEADINGS)
    header = [plain_heading(heading) for heading in spelt]
    value, name = (column_headed(header, names) for names in (_VALUE_HEADINGS, ("name", *CLASS_HEADINGS)))
    if value is None or name is None:
        raise StainsegError(f"{path}: no column is headed 'name'; add the header row value,name")
    return [(row[value], row[name]) for _, row in rows]


def matching_type(class_name: str, types: Sequence[str]) -> str:
    """The model's type that a class stands for, by its name or a usual synonym; otherwise the class's own name."""
    by_name, word = {name.casefold(): name for name in types}, class_name.casefold()
    stem = word.removesuffix("s").removesuffix(" cell")
    synonym = next((name for name, words in _SYNONYMS.items() if stem in words.split()), "")
    return by_name.get(word) or by_name.get(stem) or by_name.get(synonym) or class_name
