"""Follow a run: announce each input's outcome, and keep the cohort's files up to date."""

import logging
import os
import re
import time
from contextlib import suppress

from stainseg_monai.analysis.outputs.destinations import Destination
from stainseg_monai.analysis.outputs.summaries import read_summary
from stainseg_monai.cohort.files import CohortFiles
from stainseg_monai.cohort.members import DONE, FAILED, WAITING, members_of
from stainseg_monai.cohort.work import Outcome, Work
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.sources import Source

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 60


class Progress:
    """The state of each of a run's inputs.

    Args:
        sources: the inputs, one for each scene.
        files: the cohort's files. A single image gets none, unless they exist already.
        is_cohort: whether the run was given a folder, a manifest or several files.
    """

    def __init__(self, sources: list[Source], files: CohortFiles, is_cohort: bool) -> None:
        self._members, self._files, self._is_cohort = members_of(sources), files, is_cohort
        self._errors: dict[Source, str] = {}
        self._count, self._saved_at = 0, time.monotonic()

    def record(self, source: Source, outcome: Outcome) -> None:
        member, self._count = self._members[source], self._count + 1
        place = f"[{self._count}/{len(self._members)}] " if len(self._members) > 1 else ""
        if outcome.folder:
            member.status, member.folder = DONE, outcome.folder
            folder, already = self._files.output_dir / outcome.folder, "already " * outcome.was_skipped
            logger.info(
                "%s%s: %s nuclei, %sin %s", place, member.title, read_summary(folder).get("nuclei"), already, folder
            )
        else:
            self._errors[source] = str(outcome.error)
            member.status, member.error = FAILED, _without_folders(str(outcome.error), source)
            if place:
                logger.error("%s%s", place, outcome.error)
        if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
            self.save()

    def record_finished(self, work: Work, destinations: list[Destination], was_skipped: bool) -> list[Destination]:
        """Record the waiting inputs whose results are on disk, and return those that still wait."""
        for destination in destinations:
            if (member := self._members[destination.source]).status == WAITING:
                member.folder = destination.folder.name
                with suppress(StainsegError):  # it is raised again in the input's turn
                    if work.remaining_outputs(destination, destination.folder) is None:
                        self.record(destination.source, Outcome(member.folder, was_skipped))
        return [each for each in destinations if self._members[each.source].status == WAITING]

    def save(self, is_final: bool = False) -> None:
        if self._is_cohort or len(self._members) > 1 or self._files.exist:
            self._files.write(list(self._members.values()), may_be_a_part=not self._is_cohort)
            if is_final:
                logger.info("The cohort's page: %s", self._files.page)
        self._saved_at = time.monotonic()

    def folders_or_raise(self) -> list[str]:
        """The names of the result folders, unless any input has failed."""
        if self._errors and len(self._members) == 1:
            raise StainsegError(*self._errors.values())
        if failed := [member.title for member in self._members.values() if member.status == FAILED]:
            names = ", ".join(failed[:5]) + ", …" * (len(failed) > 5)
            raise StainsegError(f"{len(failed)} of {len(self._members)} inputs failed, as named above: {names}")
        return [member.folder for member in self._members.values()]


def _without_folders(error: str, source: Source) -> str:
    """Results carry file names, but not the folders above them, which may be named after patients."""
    for path in filter(None, (source.image, source.region)):
        for spelling in (path.resolve(), path.absolute(), path):
            error = error.replace(str(spelling), path.name)
            if spelling.parent.name:
                error = re.sub(rf"(?<!\w){re.escape(f'{spelling.parent}{os.sep}')}", "", error)  # of its other files
    return error
