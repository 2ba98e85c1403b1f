"""Migrate a format 1 bundle, whose configs name modules that have since moved, to the present format.

Its configs become those that ship today, with the user's settings and edits carried over. The edits are found by
comparison with the configs that release 0.2.0 shipped, which format1_configs.yaml holds.
"""

import json
import pydoc
import re
import shutil
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from stainseg_monai.bundle.merging import Conflict, merged
from stainseg_monai.bundle.public_names import internal_names, with_public_names
from stainseg_monai.core.atomic import locked, unused_name, write_bytes
from stainseg_monai.core.bundle import BUNDLE_FORMAT, Bundle, shipped_bundles
from stainseg_monai.core.bundle_files import bundle_files, with_network, with_settings
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import OPTIONS
from stainseg_monai.core.ownership import Guard

BACKUP = "configs_format1"
_STAGED = ".configs-upgraded"
_BY_NETWORK = {
    "FastNet": "stainseg_fast",
    "AttCycle": "stainseg_teacher",
    "TransCycle": "stainseg_student",
    "ResidualUNet": "stain_hdgan",
    "MilModels": "slide_mil",
}
_REMEDY = "Nothing was changed. Take that edit out, upgrade, and then make it again; docs/api.md lists the public names"


def upgrade_bundle(folder: str | Path) -> bool:
    """Migrate the bundle in `folder`, and those that training put inside it. Return whether any needed it.

    The old configs stay in `configs_format1/`. Weights and checkpoints are not touched, as every release reads them.
    If anything cannot be carried over, it raises `StainsegError` and changes nothing.
    """
    root = Path(folder)
    roots = [root, root / "reverse", *sorted((root / "training").glob("*/"))]
    for each in roots:
        if (each / _STAGED).is_dir() and not (each / "configs").exists():  # killed between the two renamings
            (each / _STAGED).rename(each / "configs")
    Bundle(root)  # refuses what is no bundle, before anything is written there
    with locked(root / "configs"):
        bundles = [Bundle(each) for each in roots if (each / "configs" / "metadata.json").is_file()]
        migrations = [_Migration(bundle) for bundle in bundles if bundle.format < BUNDLE_FORMAT]
        for migration in migrations:
            migration.apply()
    return bool(migrations)


class _Migration:
    """Works out one bundle's new files when it is made, and writes them in `apply`."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._configs = bundle, bundle.root / "configs"
        originals = _originals()
        name = bundle.metadata.get("name")
        name = name if name in originals else _BY_NETWORK[bundle.architecture["name"]]
        self._shipped = Bundle(shipped_bundles() / name)
        metadata = with_network(bundle.metadata, bundle.architecture, bundle.channels)
        metadata["stainseg"]["format"] = BUNDLE_FORMAT
        metadata.setdefault("required_packages_version", {}).update(self._shipped.metadata["required_packages_version"])

        unedited, edited = {}, {}
        for config, original in originals[name].items():
            unedited[config], edited[config] = self._carried_over(self._configs / f"{config}.yaml", original)
        self._unedited, self._files = bundle_files(unedited, metadata), bundle_files(edited, metadata)
        for file in sorted(self._configs.glob("*.*")):
            path = f"configs/{file.name}"
            if path in self._files and file.suffix == ".json" and file.name != "metadata.json":
                raise StainsegError(
                    f"{file}: the upgrade writes a file of this name; nothing was changed, so rename yours"
                )
            if path not in self._files and file.suffix in (".yaml", ".yml", ".json"):  # the user's own overlays
                self._files[path] = with_public_names(file.read_text(encoding="utf-8")).encode()

    def _carried_over(self, file: Path, original: dict[str, Any]) -> tuple[str, str]:
        """The new text of a config: with this bundle's architecture and settings, and also with the user's edits."""
        text = (self._shipped.root / "configs" / file.name).read_text(encoding="utf-8")
        stored = _read_config(file) if file.exists() else original
        newer = yaml.safe_load(text)
        # A run must resume with the settings that it began with, even where today's defaults differ.
        kept = takewhile(lambda key: key != "imports", original) if file.stem == "train" else ()
        settings = {key: original[key] for key in kept if key in newer and not str(original[key]).startswith("$")}
        if "architecture" in original:
            settings["architecture"] = stored.get("architecture", self._bundle.architecture)
            original, stored = ({**config, "architecture": None} for config in (original, stored))
        text = with_settings(text, settings)
        newer = yaml.safe_load(text)
        if "options" in newer:
            original, stored = _with_options(original), _with_options(stored)
        try:
            result = merged(original, stored, newer)
        except Conflict as conflict:
            raise StainsegError(
                f"{file}: your edit of `{conflict}` has no place in the new format. {_REMEDY}"
            ) from None
        result["imports"] = _needed_imports(result, stored.get("imports", []))
        _check_names(file, result)
        return text, with_settings(text, result)

    def apply(self) -> None:
        root = self._bundle.root
        staged, backup = root / _STAGED, root / BACKUP
        backup = unused_name(backup) if backup.exists() else backup
        shutil.rmtree(staged, ignore_errors=True)
        try:
            shutil.copytree(self._configs, staged)
            # The record is of the unedited files, so that a resumed training knows not to discard the edited ones.
            for files in (self._unedited, self._files):
                for path, content in files.items():
                    write_bytes(staged / Path(path).name, content)
                if files is self._unedited:
                    Guard().adopt(*(staged / Path(path).name for path in files))
            self._configs.rename(backup)
            staged.rename(self._configs)
        finally:
            if not self._configs.exists():
                backup.rename(self._configs)
            shutil.rmtree(staged, ignore_errors=True)
        if not (root / "LICENSE").exists():
            Guard().write(root / "LICENSE", (self._shipped.root / "LICENSE").read_bytes())


@cache
def _originals() -> dict[str, Any]:
    return _read_config(Path(__file__).with_name("format1_configs.yaml"))


def _read_config(file: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(with_public_names(file.read_text(encoding="utf-8"))))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise StainsegError(
            f"{file}: not a usable config ({cause}); nothing was changed, so mend it and repeat"
        ) from error


def _with_options(config: dict[str, Any]) -> dict[str, Any]:
    """Format 1 gave the options to `analyzer` and `evaluator`; they now have a key of their own."""
    config, options = dict(config), {"_target_": "Options"}
    for key in ("analyzer", "evaluator"):
        if isinstance(config.get(key), dict):
            options |= {name: value for name, value in config[key].items() if name in OPTIONS}
            config[key] = {name: value for name, value in config[key].items() if name not in OPTIONS}
    return {**config, "options": options}


def _needed_imports(config: dict[str, Any], stored_imports: list[str]) -> list[str]:
    """The config's imports, and those of the old config that an expression of the user's still relies on."""
    imports = config.get("imports", [])
    bound = {line.split()[-1] for line in imports}
    expressions = " ".join(re.findall(r'"\$(?:[^"\\]|\\.)*', json.dumps({**config, "imports": None})))
    names = set(re.findall(r"(?<![\w.@:'])[A-Za-z_]\w*", expressions))
    return [*imports, *(line for line in stored_imports if line.split()[-1] in names - bound)]


def _check_names(file: Path, config: dict[str, Any]) -> None:
    text = json.dumps(config)
    lost = [name for name in internal_names(text) if pydoc.locate(name) is None]
    lost += [f"@{key}" for key in re.findall(r"(?<![\w)])@([A-Za-z]\w*)", text) if key not in config]
    if lost:
        raise StainsegError(f"{file}: an edit of yours names `{lost[0]}`, which no longer exists. {_REMEDY}")
