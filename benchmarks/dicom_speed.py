"""The Deploy application against `stainseg run` on the same pixels: python benchmarks/dicom_speed.py

Needs an idle machine, and OrthancWSIDicomizer from Debian's orthanc-wsi to convert the slide the first time.
"""

import subprocess
import sys
from pathlib import Path

import pydicom
from common import ROOT, WORK, emptied, measure, print_table
from mosaics import MPP, SLIDE_SIDE, build_slide

RUNS = 2
OUTPUT = WORK / "dicom_results"


def convert(side: int) -> Path:
    """The converter copies the TIFF's JPEG tiles as they are, so both files have the same pixels."""
    folder = WORK / f"mosaic_{side}_dicom"
    if not folder.exists():
        scratch = folder.with_suffix(".partial")
        scratch.mkdir(exist_ok=True)
        sample = subprocess.run(["OrthancWSIDicomizer", "--sample-dataset"], capture_output=True, check=True).stdout
        (dataset := WORK / "dataset.json").write_bytes(sample)
        size = [f"--imaged-{name}={side * MPP / 1000}" for name in ("width", "height")]
        options = [f"--dataset={dataset}", f"--folder={scratch}", "--max-size=0", *size]
        subprocess.run(["OrthancWSIDicomizer", build_slide(side), *options], capture_output=True, check=True)
        scratch.rename(folder)
    return folder


def nuclei_in(path: Path) -> int:
    return sum(group.NumberOfAnnotations for group in pydicom.dcmread(path).AnnotationGroupSequence)


def main() -> None:
    subprocess.run(["make", "--silent", ".venv-deploy/.ready"], cwd=ROOT, check=True)
    tiff, dicom, small = build_slide(SLIDE_SIDE), convert(SLIDE_SIDE), convert(SLIDE_SIDE // 2)
    run = [sys.executable, "-m", "stainseg_monai", "run", "--device", "cpu", "--output"]
    deploy = ["make", "deploy", "DEVICE=cpu"]
    baseline, application = [], []
    for _ in range(RUNS):
        baseline.append(measure(*run, emptied("dicom_results/tiff"), tiff))
        application.append(measure(*deploy, f"INPUT={dicom}", f"OUTPUT={OUTPUT / 'deploy'}"))
    timings = {
        "`stainseg run`, TIFF to the default outputs": min(baseline),
        "`stainseg run`, DICOM to DICOM": measure(*run, emptied("dicom_results/dicom"), dicom, "--outputs", "dicom"),
        "`make deploy`": min(application),
        "`make deploy`, a quarter of the area": measure(*deploy, f"INPUT={small}", f"OUTPUT={OUTPUT / 'small'}"),
    }
    million = measure(sys.executable, Path(__file__).with_name("dicom_annotations.py"), dicom, OUTPUT / "million.dcm")
    rows = [
        (name, f"{wall:.1f}", f"{wall / min(baseline)[0]:.2f}×", f"{cpu:.1f}", f"{memory:.2f}")
        for name, (wall, cpu, memory) in timings.items()
    ]
    written = f"{nuclei_in(OUTPUT / 'million.dcm'):,} nuclei, {(OUTPUT / 'million.dcm').stat().st_size / 1e6:.0f} MB"
    rows.append(
        (f"Writing annotations of {written}", f"{million[0]:.1f}", "", f"{million[1]:.1f}", f"{million[2]:.2f}")
    )
    print_table(["", "Wall s", "Against the first", "CPU-s", "Peak GB"], rows)
    counted = len((OUTPUT / "tiff" / tiff.stem / "nuclei.csv").read_bytes().splitlines()) - 1
    uid = pydicom.dcmread(next(dicom.iterdir()), stop_before_pixels=True).SeriesInstanceUID
    print(
        f"Nuclei: {counted:,} by the command, {nuclei_in(OUTPUT / 'deploy' / uid / 'nuclei.dcm'):,} by the application"
    )


if __name__ == "__main__":
    main()
