"""The operators, joined in a line."""

from pathlib import Path

from monai.deploy.core import Application

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.apps.deploy.operators import AnalyzerOperator, ResultWriterOperator, SlideSelectorOperator
from stainseg_monai.apps.deploy.outcomes import Outcomes


class StainsegApplication(Application):
    def __init__(self, analyzer: Analyzer, input_folder: Path, output_folder: Path) -> None:
        self._analyzer, self._input_folder, self._output_folder = analyzer, input_folder, output_folder
        self.outcomes = Outcomes()
        super().__init__(["stainseg"])

    def compose(self) -> None:
        analyzer = AnalyzerOperator(self, self._analyzer, self.outcomes)
        self.add_flow(SlideSelectorOperator(self, self._input_folder, self._analyzer.options, self.outcomes), analyzer)
        self.add_flow(analyzer, ResultWriterOperator(self, self._output_folder, self.outcomes))
