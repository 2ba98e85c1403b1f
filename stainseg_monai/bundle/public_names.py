"""The names that a stored config may use, and where the names in older configs are now."""

import importlib
import re
from functools import cache

_PUBLIC_PACKAGES = ("analysis.outputs", "bundle", "transforms", "networks", "metrics", "training", "mil")
PUBLIC_MODULES = ("stainseg_monai", *(f"stainseg_monai.{package}" for package in _PUBLIC_PACKAGES))
# Either `stainseg_monai.module.Name` or `from stainseg_monai.module import Name`.
_NAME = re.compile(r"\b(?P<module>stainseg_monai(?:\.[a-z_]+)*)(?P<joint>\.| import )(?P<name>\w+)")
_RENAMED = {"LoadTiled": "LoadImageRGBd"}


@cache
def public_names() -> dict[str, list[str]]:
    """Each public module's names."""
    return {module: list(importlib.import_module(module).__all__) for module in PUBLIC_MODULES}


def internal_names(config: str) -> list[str]:
    """The names of ours in a config's text that are not public."""
    found = [(match["module"], match["name"]) for match in _NAME.finditer(config)]
    return [f"{module}.{name}" for module, name in found if name not in public_names().get(module, ())]


def with_public_names(config: str) -> str:
    """A config's text, with each of our names moved to the public module that has it, where one does."""

    def moved(match: re.Match) -> str:
        name = _RENAMED.get(match["name"], match["name"])
        homes = [module for module, names in public_names().items() if name in names]
        if not homes:
            return match[0]
        return f"{match['module'] if match['module'] in homes else homes[0]}{match['joint']}{name}"

    return _NAME.sub(moved, config)
