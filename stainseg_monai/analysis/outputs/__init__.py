"""The files that an analysis writes."""

from stainseg_monai.analysis.outputs.writing import analyse_file

__all__ = ["analyse_file"]
