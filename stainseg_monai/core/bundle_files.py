"""The content of a bundle's configs and metadata, for all that write a bundle: shipping, training and upgrading."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

import yaml

from stainseg_monai.core.bundle import COLOURS, DEFAULT_WEIGHTS, Bundle, for_weights, with_channels
from stainseg_monai.core.model_spec import ModelSpec, network_geometry


def flow(value: Any) -> str:
    """`value` as one line of YAML."""
    plain = json.loads(json.dumps(value))  # tuples become lists, and nothing is written as an alias
    return yaml.safe_dump([plain], default_flow_style=True, sort_keys=False, width=math.inf, allow_unicode=True)[1:-2]


def with_settings(text: str, settings: Mapping[str, Any]) -> str:
    """A YAML config in which the top-level keys in `settings` have new values. Comments elsewhere are kept."""
    config, root = yaml.safe_load(text), cast(yaml.MappingNode, yaml.compose(text))
    for key, node in reversed(root.value):
        if key.value in settings and settings[key.value] != config[key.value]:
            last = node
            while isinstance(last, yaml.CollectionNode) and not last.flow_style:  # a block runs on to the next key
                last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
            end = len(text[: last.end_mark.index].rstrip())
            text = f"{text[: key.end_mark.index]}: {flow(settings[key.value])}{text[end:]}"
    added = [f"{flow(key)}: {flow(value)}\n" for key, value in settings.items() if key not in config]
    return text.rstrip("\n") + "\n" + "".join(added)


def with_network(
    metadata: Mapping[str, Any], architecture: Mapping[str, Any], channels: Sequence[str]
) -> dict[str, Any]:
    """A copy of `metadata` that describes this network: its architecture, channels and geometry."""
    described = copy.deepcopy(with_channels(metadata, channels))
    described["stainseg"]["architecture"] = dict(architecture)
    if "patches" not in described["stainseg"]:  # a slide classifier sees features, not pixels
        windows = architecture["name"] == "TransCycle"
        described["stainseg"]["window_px"] = architecture.get("window_px", 128) if windows else 0
        described["stainseg"].update(network_geometry(architecture))
    if list(channels) == COLOURS:
        described["network_data_format"]["outputs"]["pred"]["format"] = "RGB"
    return described


def bundle_files(configs: Mapping[str, str], metadata: Mapping[str, Any]) -> dict[str, bytes]:
    """The files for YAML `configs` (texts by name, such as `train`) and `metadata`, by their paths in a bundle.

    Two configs get a copy in JSON, which is all that `monai.bundle.load` looks for.
    """
    files = {f"configs/{name}.yaml": text.encode() for name, text in configs.items()}
    if "train" in configs:
        files["configs/train.json"] = _as_json(yaml.safe_load(configs["train"]))
    if "inference" in configs:
        files["configs/inference.json"] = _as_json(_for_applications(yaml.safe_load(configs["inference"]), metadata))
    return {**files, "configs/metadata.json": _as_json(metadata)}


def files_like(source: Bundle, metadata: Mapping[str, Any]) -> dict[str, bytes]:
    """All files of a new bundle but its weights, reference and card: those of `source`, made to fit `metadata`."""
    architecture, configs = metadata["stainseg"]["architecture"], {}
    for file in sorted((source.root / "configs").glob("*.yaml")):
        text = file.read_text(encoding="utf-8")
        is_stated = "architecture" in yaml.safe_load(text)
        configs[file.stem] = with_settings(text, {"architecture": architecture} if is_stated else {})
    copied = [path for path in ("configs/logging.conf", "LICENSE") if (source.root / path).is_file()]
    return {**{path: (source.root / path).read_bytes() for path in copied}, **bundle_files(configs, metadata)}


def _for_applications(config: dict[str, Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """An inference config for the stock applications of MONAI Label and MONAI Deploy, which prefer JSON to YAML.

    Label hands a config no metadata, and Deploy no `bundle_root`, so the model's facts are written into it. Both load
    the weights themselves, and take a mask of classes, not of instances.
    """
    if "facts" not in config:  # a slide classifier's
        return config
    facts = {}
    for weights in (DEFAULT_WEIGHTS, *metadata["stainseg"]["weights"]):
        own = for_weights(metadata, weights)
        facts[weights] = asdict(ModelSpec.from_metadata(own, own["stainseg"]["architecture"]))
    config |= {"facts": "$@facts_by_weights[@weights]", "facts_by_weights": facts}
    config["network"], config["steps"]["network"] = "$@network_def.to(@device)", "$load_weights(@network, @bundle)"
    postprocessing = config["postprocessing"]
    if "nucleus" in facts[DEFAULT_WEIGHTS]["channels"] and "transforms" in postprocessing:
        to_classes = {"_target_": "stainseg_monai.transforms.NucleiToClassesd", "channels": "$@facts['channels']"}
        postprocessing["transforms"].append(to_classes)
        config["displayable_configs"] = {"mpp": 0.0}  # a field in Label's clients; at 0, the file's own holds
    return config


def _as_json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
