"""The picture from which the viewer shows what was left out of the counts."""

from typing import Any

from stainseg_monai.analysis.outputs.quality import TissueSink
from stainseg_monai.stain.survey import EXCLUDED


class LeftOutSink(TissueSink):
    """The tissue mask under another name. It is written only if anything was left out."""

    file_name = "left_out.png"

    def finish(self, summary: dict[str, Any]) -> None:
        if any(summary["quality"][f"{reason}_mm2"] for reason in EXCLUDED):
            super().finish(summary)
