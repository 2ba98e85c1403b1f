"""One input of a run: where its results go, and whether they are there already."""

import hashlib
import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stainseg_monai import __version__
from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.io.listing import file_stem
from stainseg_monai.io.slides.opening import files_of_slide

SUMMARY = "summary.json"
COHORT_NAMES = ("cohort", "stainseg_cohort")
_RESERVED = {f"{name}.{suffix}" for name in COHORT_NAMES for suffix in ("csv", "html", "json")}
_MAX_STEM_BYTES = 240
_SAMPLED_BYTES = 2**20


@dataclass(frozen=True)
class Job:
    """`variant` tells apart the rows of a manifest that name one image. Of jobs with one stem, one `owns_stem`."""

    image: Path
    mpp: float | None = None
    region: Path | None = None
    variant: str = ""
    owns_stem: bool = True

    @property
    def source_id(self) -> str:
        return hashlib.sha256(os.fsencode(f"{self.image.resolve()}{self.variant}")).hexdigest()[:16]

    @property
    def stem(self) -> str:
        stem = file_stem(self.image)
        while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        return stem

    def possible_folders(self, output_dir: Path) -> list[Path]:
        own = output_dir / f"{self.stem}-{self.source_id[:8]}"
        return [output_dir / self.stem, own] if self.stem.strip(".") and self.stem.lower() not in _RESERVED else [own]

    def folder(self, output_dir: Path) -> Path:
        """The stem alone, unless that folder holds, or is to hold, something other than this input's results."""
        folders = self.possible_folders(output_dir)
        plain, own = folders[0], folders[-1]
        is_free = self.owns_stem and not plain.exists()
        return (
            plain if not own.exists() and (is_free or read_summary(plain).get("source_id") == self.source_id) else own
        )

    def fingerprint(self, analyzer: Analyzer, outputs: Sequence[str]) -> str:
        """Changes with the input and with every setting, but not with the machine."""
        digest = hashlib.sha256()
        files = files_of_slide(self.image)
        with files[0].open("rb") as file:
            digest.update(file.read(_SAMPLED_BYTES))
        if self.region:
            with self.region.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        model = analyzer.bundle.checksum, analyzer.bundle.settings, analyzer.quality
        settings = self.mpp, self.region is None, analyzer.normalizer_id, analyzer.tile_size, analyzer.precision
        digest.update(json.dumps([__version__, stamps, model, settings, list(outputs)]).encode())
        return digest.hexdigest()[:32]

    def absolute(self) -> "Job":
        return replace(self, image=self.image.absolute(), region=self.region and self.region.absolute())


def plan_jobs(given: Iterable[Job]) -> list[Job]:
    """Without repeats, and with the folders settled by the order given, whichever job finishes first."""
    unique: dict[tuple, Job] = {}
    for job in given:
        unique.setdefault((job.image.resolve(), job.mpp, job.region and job.region.resolve()), job)
    rows, stems, jobs = Counter(image for image, *_ in unique), set(), []
    for (image, mpp, region), job in unique.items():
        stem = unicodedata.normalize("NFC", job.stem).casefold()  # as some file systems compare names
        variant = f"|{mpp}|{region}" if rows[image] > 1 else ""
        jobs.append(replace(job, variant=variant, owns_stem=stem not in stems))
        stems.add(stem)
    return jobs


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty, if the folder holds no results of ours."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return {}
    return summary if isinstance(summary, dict) and "source_id" in summary else {}


def is_finished(folder: Path, fingerprint: str) -> bool:
    """Whether it holds results with that fingerprint, with none of their files gone or cut short since."""
    summary = read_summary(folder)
    return summary.get("fingerprint") == fingerprint and all(
        (folder / name).is_file() and (folder / name).stat().st_size == size for name, size in summary["files"].items()
    )
