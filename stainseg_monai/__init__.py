"""Stain normalization and nuclei segmentation for H&E images."""

from typing import TYPE_CHECKING, Any

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import Options
from stainseg_monai.core.version import __version__

if TYPE_CHECKING:
    from stainseg_monai.analysis.analyzer import Analyzer

__all__ = ["Analyzer", "Options", "StainsegError", "__version__"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `stainseg --help` loads no numerical library.
    if name == "Analyzer":
        from stainseg_monai.analysis.analyzer import Analyzer

        return Analyzer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
