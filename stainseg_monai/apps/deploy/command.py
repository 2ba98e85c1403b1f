"""The application's command line. Neither it nor the log ever repeats the input's or the output's path."""

import argparse
import logging
import os
from pathlib import Path
from typing import Any, NoReturn

from stainseg_monai.apps.deploy.sdk import import_sdk_alone
from stainseg_monai.core import ownership
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import APP_OPTIONS
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries

logger = logging.getLogger(__name__)


class _Parser(argparse.ArgumentParser):
    """Replaces the SDK's parser, which logs the paths."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.format_usage()}stainseg: the arguments are not understood; see --help\n")


def main() -> int:
    parser = _Parser("stainseg-deploy", description="Find the nuclei of every DICOM slide in a folder.")
    parser.add_argument("-i", "--input", help="the folder of DICOM files, subfolders included")
    parser.add_argument("-o", "--output", help="the folder in which each slide gets a folder of results")
    for name, option in APP_OPTIONS.items():
        parser.add_argument(*["-m"] * (name == "model"), f"--{name}", help=option.help)
    given = parser.parse_args()
    # A packaged application is told its folders through the environment.
    folder, output, model = (
        getattr(given, name) or os.environ.get(f"HOLOSCAN_{name.upper()}_PATH") for name in ("input", "output", "model")
    )
    _log_only_our_own()
    silence_dicom_libraries()
    tune_process()
    try:
        if not (folder and output):
            raise StainsegError("name both folders: make deploy INPUT=DIR OUTPUT=DIR")
        if not os.path.isdir(folder):  # noqa: PTH112  pathlib's raises, with the path, where it may not look
            raise StainsegError("the input is not a folder; check the path")
        from stainseg_monai.analysis.analyzer import Analyzer

        chosen: dict[str, Any] = {name: getattr(given, name) or None for name in APP_OPTIONS}
        chosen["model"] = model and _bundle_in(model)
        analyzer = Analyzer(**chosen)
        analyzer.compile()  # now, so that a model's fault is not blamed on a slide
        import_sdk_alone()
        from stainseg_monai.apps.deploy.application import StainsegApplication

        application = StainsegApplication(analyzer, Path(folder), Path(output))
        application.run()
        application.outcomes.conclude()
    except StainsegError as error:
        logger.error("%s", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _bundle_in(model: str) -> str | Path:
    """A package keeps its one bundle in a subfolder of the models' folder."""
    inside = list(Path(model).glob("*/configs/metadata.json"))
    return inside[0].parents[1] if len(inside) == 1 and not (Path(model) / "configs").is_dir() else model


def _log_only_our_own() -> None:
    """What other libraries log or warn of may quote a file's name or contents."""
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("stainseg_monai"))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("stainseg_monai").setLevel(logging.INFO)
    ownership.logger.addFilter(_hide_kept_path)
    logging.captureWarnings(True)
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "ERROR")


def _hide_kept_path(record: logging.LogRecord) -> bool:
    """A filter for the warning that an edited result was kept, whose path may name a patient."""
    record.msg, record.args = "an earlier result had been changed, so it is kept as NAME.kept.dcm", ()
    return True
