"""How far a 3SGAN run has come. It is kept in the output folder, so that a stopped run goes on where it was."""

import json
from pathlib import Path
from typing import Any

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard
from stainseg_monai.training.data.fingerprints import digest_of
from stainseg_monai.training.run_folder import THREE_SGAN_RECORD, other_run, require_empty

RECORD_FORMAT = 3


class Record:
    """Opens the record in `output`, or begins one if that folder is new or empty.

    Attributes:
        finished: the names of the steps that are done.
        seconds: the time that had been spent when the last of them ended.
        began_in_format_1: whether 0.2.0 began the run. Such a run keeps the splits that it had.
        began_before_format_3: whether 0.3.0 or an earlier release began it. Such a run keeps its stages' settings.
    """

    def __init__(self, output: Path) -> None:
        self._output, self._file = output, output / THREE_SGAN_RECORD
        self._stored = self._read()
        self.finished: list[str] = self._stored.get("finished", [])
        self.seconds: float = self._stored.get("seconds", 0.0)
        self.began_in_format_1 = self._stored.get("format") == 1 or self._stored.get("began_in_format_1", False)
        self.began_before_format_3 = self._stored.get("began_before_format_3", bool(self._stored))
        self._identity: dict[str, str] = {}

    def _read(self) -> dict[str, Any]:
        if not self._file.exists():
            require_empty(self._output)
            return {}
        try:
            stored = json.loads(self._file.read_bytes())
            is_newer = stored["format"] > RECORD_FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise StainsegError(f"{self._file}: is damaged, or not a file of stainseg; name a new folder") from error
        if is_newer:
            raise StainsegError(f"{self._output}: written by a newer stainseg; install that version to resume it")
        return stored

    def begin(self, identity: dict[str, Any], last_step: str, files: list[Path]) -> None:
        """Refuse to go on unless `identity` is what the run began with. An unfinished run may get other `minutes`."""
        self._identity = {name: digest_of(value) for name, value in identity.items()}
        earlier, is_finished = self._stored.get("identity", {}), last_step in self.finished
        if self._stored.get("format") == 1:  # it stored the settings as they are, and its data by their paths alone
            earlier = {name: digest_of(value) for name, value in earlier.items()}
            if is_finished and any(file.stat().st_mtime > self._file.stat().st_mtime for file in files):
                raise other_run(self._output, ["files that are newer than the run"])
        changed = [name for name, digest in self._identity.items() if earlier.get(name, digest) != digest]
        if changed := [name for name in changed if is_finished or name != "minutes"]:
            raise other_run(self._output, changed)
        if self._stored.get("format") == 1:
            Guard().adopt(self._file)
        self._save()

    def finish(self, step: str, seconds: float) -> None:
        self.finished.append(step)
        self.seconds = seconds
        self._save()

    def _save(self) -> None:
        progress = {"seconds": self.seconds, "finished": self.finished}
        origin = {"began_in_format_1": self.began_in_format_1, "began_before_format_3": self.began_before_format_3}
        content = {"format": RECORD_FORMAT, "identity": self._identity, **progress, **origin}
        Guard().write(self._file, json.dumps(content, indent=2).encode())
