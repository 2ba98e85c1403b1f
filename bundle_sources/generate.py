"""Write the shipped bundles' configs, metadata and licences: `python -m bundle_sources.generate`."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stainseg_monai import __version__
from stainseg_monai.core.bundle import BUNDLE_FORMAT, COLOURS, DEFAULT_WEIGHTS
from stainseg_monai.core.bundle_files import bundle_files, flow, with_network
from stainseg_monai.core.options import OPTIONS
from stainseg_monai.nuclei.targets import NUCLEI_CHANNEL_NAMES

SOURCES = Path(__file__).parent
_PROVENANCE = ("name", "licence", "data")
_LICENCE_NOTE = b"""This bundle's configs and documents are under the Apache License 2.0, which follows.

The weights in models/ are not. Each file's licence is stated in configs/metadata.json, under stainseg.weights, and in
docs/README.md. Some weights are for non-commercial use only.

"""


def generated_files() -> Iterator[tuple[Path, bytes]]:
    """Each generated file of each shipped bundle, with the content that it should have."""
    described, weights = (yaml.safe_load((SOURCES / name).read_bytes()) for name in ("bundles.yaml", "weights.yaml"))
    templates = Environment(
        loader=FileSystemLoader(SOURCES), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["flow"] = flow
    for name, bundle in described["bundles"].items():
        metadata = _metadata({"name": name, **described["common"], **bundle["metadata"]}, weights.get(name, {}))
        architectures = {file: facts["architecture"] for file, facts in weights.get(name, {}).items()}
        values = {
            "name": name,
            "architecture_by_weights": _by_weights(architectures),
            "options": OPTIONS,
            **metadata["stainseg"],
        }
        configs = {
            config: templates.get_template(template).render(values) for config, template in bundle["configs"].items()
        }
        files = bundle_files(configs, metadata)
        files["configs/logging.conf"] = (SOURCES / "logging.conf").read_bytes()
        files["LICENSE"] = _LICENCE_NOTE + (SOURCES.parent / "LICENSE").read_bytes()
        for path, content in files.items():
            yield SOURCES.parent / "bundles" / name / path, content


def _by_weights(architectures: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The default weights' architecture, with a config expression for each argument in which other weights differ."""
    merged = dict(architectures.get(DEFAULT_WEIGHTS, {}))
    for key, default in merged.items():
        if others := {file: own[key] for file, own in architectures.items() if own[key] != default}:
            merged[key] = f"${others}.get(@weights, {default!r})"
    return merged


def _metadata(described: dict[str, Any], weights: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The default weights' facts stand at the top; other weights list only those in which they differ."""
    metadata = copy.deepcopy(described)
    metadata |= {"version": __version__, "required_packages_version": {"stainseg_monai": __version__}}
    metadata["changelog"] = {version: text for version, text in metadata["changelog"].items() if version <= __version__}
    metadata["stainseg"] = {"format": BUNDLE_FORMAT, **metadata.get("stainseg", {})}
    variants = {file: _for_weights(metadata, facts) for file, facts in weights.items()}
    metadata = variants.get(DEFAULT_WEIGHTS, metadata)
    default, entries = metadata["stainseg"], {}
    for file, variant in variants.items():
        entries[file] = {key: weights[file][key] for key in _PROVENANCE}
        own = variant["stainseg"]
        if settings := {key: own.get(key) for key in {**default, **own} if own.get(key) != default.get(key)}:
            entries[file]["settings"] = settings
        if _output(variant) != _output(metadata):
            entries[file]["channels"] = list(_output(variant)["channel_def"].values())
    default["weights"] = entries
    return metadata


def _for_weights(metadata: dict[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    variant = with_network(metadata, facts["architecture"], _channels(facts["architecture"]))
    variant["stainseg"].update({key: value for key, value in facts.items() if key not in _PROVENANCE})
    return variant


def _output(metadata: dict[str, Any]) -> dict[str, Any]:
    return metadata["network_data_format"]["outputs"]["pred"]


def _channels(architecture: Mapping[str, Any]) -> list[str]:
    """Worked out without PyTorch, which is slow to import; a test holds it to the networks."""
    nuclei = [*NUCLEI_CHANNEL_NAMES, *(f"type:{name}" for name in architecture.get("types", ()))]
    return {"FastNet": nuclei, "ResidualUNet": COLOURS}.get(architecture["name"], nuclei + COLOURS)


if __name__ == "__main__":
    for file, text in generated_files():
        file.write_bytes(text)
