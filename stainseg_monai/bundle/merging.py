"""Carry a user's edits of a config over to a newer version of that config."""

from typing import Any


class Conflict(Exception):
    """The user edited something that the newer config no longer has. The argument is its id, such as `a::b`."""


def merged(original: Any, edited: Any, newer: Any, path: tuple[str, ...] = ()) -> Any:
    """`newer`, with the changes that lead from `original` to `edited`."""
    if edited == original:
        return newer
    versions = original, edited, newer
    if all(isinstance(version, dict) for version in versions) and _kind(original) == _kind(edited):
        if _kind(newer) != _kind(original):
            raise Conflict("::".join(path))
        return _merged_dicts(original, edited, newer, path)
    if all(isinstance(version, list) and all(map(_kind, version)) for version in versions):
        return _merged_steps(original, edited, newer, path)
    return edited


def _kind(value: Any) -> str | None:
    """What tells the steps of a list apart: a component's class, or an expression's text."""
    if isinstance(value, dict) and "_target_" in value:
        return str(value["_target_"]).rpartition(".")[2]
    return value if isinstance(value, str) and value.startswith(("$", "@", "%")) else None


def _merged_dicts(original: dict, edited: dict, newer: dict, path: tuple[str, ...]) -> dict:
    result = {key: value for key, value in newer.items() if key in edited or key not in original}
    for key, value in edited.items():
        if key not in original:
            result[key] = value
        elif key in newer:
            result[key] = merged(original[key], value, newer[key], (*path, str(key)))
        elif value != original[key]:
            raise Conflict("::".join((*path, str(key))))
    return result


def _merged_steps(original: list, edited: list, newer: list, path: tuple[str, ...]) -> list:
    before, after, now = map(_by_kind, (original, edited, newer))
    if [key for key in after if key in before] != [key for key in before if key in after]:
        return edited  # in the user's own order
    steps = _merged_dicts(before, after, now, path)
    order = [key for key in now if key in steps]
    position = 0  # an added step follows the one that it followed
    for key in after:
        if key in steps and key not in order:
            order.insert(position, key)
        position = order.index(key) + 1 if key in order else position
    return [steps[key] for key in order]


def _by_kind(steps: list) -> dict[str, Any]:
    kinds = [_kind(step) for step in steps]
    repeats = ["'" * kinds[:index].count(kind) for index, kind in enumerate(kinds)]
    return {f"{kind}{repeat}": step for kind, repeat, step in zip(kinds, repeats, steps, strict=True)}
