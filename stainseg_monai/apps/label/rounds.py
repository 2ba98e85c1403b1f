"""A model's rounds of training, and which of them is served. Round 0 is the model as it came."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stainseg_monai.apps.label.refusals import Conflict, NotFound
from stainseg_monai.bundle.upgrade import upgrade_bundle
from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.bundle import BUNDLE_FORMAT, Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.nuclei.types import class_colours

logger = logging.getLogger(__name__)

ROUNDS_FORMAT = 1


class Rounds:
    """A round's bundle is whole before `rounds.json` names it, and never changes; so a kill harms no model."""

    def __init__(self, name: str, base: Bundle, folder: Path) -> None:
        self.name, self.base, self.folder = name, base, folder
        self._file, self._progress = folder / "rounds.json", folder / "progress.json"

    def read(self) -> dict[str, Any]:
        if not self._file.exists():
            return {"format": ROUNDS_FORMAT, "served": 0, "rounds": []}
        history = json.loads(self._file.read_bytes())
        if history["format"] > ROUNDS_FORMAT:
            raise StainsegError(f"{self._file}: written by a newer stainseg; upgrade to use it")
        for entry in history["rounds"]:
            entry.setdefault("verdict", _verdict_of_release_0_2_0(entry))
        return history

    def served(self) -> Bundle:
        return self._bundle(self.read()["served"])

    def classes(self) -> list[str]:
        """The classes that the served round gives its nuclei."""
        return list(class_colours(self.served().spec.types))

    def upgrade(self) -> None:
        """Migrate the rounds that an earlier release trained, so that they can be trained on and run as bundles."""
        for number in self.kept()[1:]:
            try:
                if (bundle := self._bundle(number)).format < BUNDLE_FORMAT:
                    upgrade_bundle(bundle.root)
            except StainsegError as error:  # the round is unchanged, and the others may still be used
                logger.warning("Round %d of %s was not migrated: %s", number, self.name, error)

    def kept(self) -> list[int]:
        """The rounds that can be served."""
        return [0, *(entry["round"] for entry in self.read()["rounds"] if entry["accepted"])]

    def next_name(self) -> str:
        return self._folder_name(len(self.read()["rounds"]) + 1)

    def note_progress(self, step: int, steps: int) -> None:
        """Write the progress to a file, since a round trains in a process of its own."""
        write_bytes(self._progress, json.dumps({"step": step, "steps": steps}).encode())

    def progress(self) -> dict[str, int] | None:
        try:
            return json.loads(self._progress.read_bytes())
        except FileNotFoundError:
            return None

    def forget_progress(self) -> None:
        self._progress.unlink(missing_ok=True)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Lock the model, as for a round of training. The system releases the lock if the process dies."""
        try:
            held = FileLock(self.folder / ".lock", timeout=0).acquire()
        except Timeout:
            raise Conflict(f"{self.name} is being trained; wait for the round to end") from None
        with held:
            yield

    def record(self, candidate: Path, outcome: dict[str, Any]) -> dict[str, Any]:
        """Note a finished round and, if it was `accepted`, take its bundle over and serve it."""
        history = self.read()
        entry = {"round": len(history["rounds"]) + 1, "started_from": history["served"], **outcome}
        if entry["accepted"]:
            home = self.folder / self._folder_name(entry["round"])
            shutil.rmtree(home, ignore_errors=True)  # what a kill just after the next line would leave
            candidate.rename(home)
            history["served"] = entry["round"]
        self._write({**history, "rounds": [*history["rounds"], entry]})
        return entry

    def restore(self, number: int) -> None:
        with self.exclusively():
            if number not in self.kept():
                raise NotFound(f"{self.name} has no round {number}; name one of {', '.join(map(str, self.kept()))}")
            self._bundle(number).checksum  # noqa: B018  (fails if its files are gone)
            self._write({**self.read(), "served": number})

    def summary(self) -> str:
        history = self.read()
        text = f"Serving round {history['served']}."
        for last in history["rounds"][-1:]:
            text += f" Round {last['round']} {'accepted' if last['accepted'] else 'rejected'}: {last['verdict']}"
        return text

    def _folder_name(self, number: int) -> str:
        return f"{self.name}_round{number}"

    def _bundle(self, number: int) -> Bundle:
        return Bundle(self.folder / self._folder_name(number)) if number else self.base

    def _write(self, history: dict[str, Any]) -> None:
        write_bytes(self._file, json.dumps(history, indent=2).encode())


def _verdict_of_release_0_2_0(entry: dict[str, Any]) -> str:
    return f"On the held-back nuclei, AJI went from {entry['aji_before']:.3f} to {entry['aji_after']:.3f}."
