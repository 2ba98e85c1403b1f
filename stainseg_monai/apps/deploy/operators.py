"""The application's steps. The SDK's own DICOM operators read whole files into memory, and stack tiles as a volume."""

import logging
from contextlib import ExitStack
from pathlib import Path

from monai.deploy.core import ExecutionContext, Fragment, InputContext, Operator, OperatorSpec, OutputContext

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.dicom_sinks import DICOM_SINKS
from stainseg_monai.analysis.outputs.streaming import stream
from stainseg_monai.analysis.outputs.writing import open_sinks
from stainseg_monai.apps.deploy.outcomes import Outcomes, without_paths
from stainseg_monai.apps.deploy.selection import find_series, open_if_suitable
from stainseg_monai.core.options import Options

logger = logging.getLogger(__name__)


class SlideSelectorOperator(Operator):
    """Emits each suitable series, with its open slide and its pixel size."""

    def __init__(self, fragment: Fragment, folder: Path, options: Options, outcomes: Outcomes) -> None:
        self._folder, self._options, self._outcomes = folder, options, outcomes
        super().__init__(fragment, name="slide_selector")

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("slide")

    def start(self) -> None:
        self._waiting = iter(find_series(self._folder, self._outcomes))

    def compute(self, op_input: InputContext, op_output: OutputContext, context: ExecutionContext) -> None:
        if (series := next(self._waiting, None)) is None:
            self.stop_execution()
            return
        with self._outcomes.guard(series.name):
            op_output.emit((series, *open_if_suitable(series, self._options)), "slide")


class AnalyzerOperator(Operator):
    """Fits a slide's stain and emits its analysis, which runs tile by tile as the next operator asks for them."""

    def __init__(self, fragment: Fragment, analyzer: Analyzer, outcomes: Outcomes) -> None:
        self._analyzer, self._outcomes = analyzer, outcomes
        super().__init__(fragment, name="analyzer")

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("slide")
        spec.output("analysis")

    def compute(self, op_input: InputContext, op_output: OutputContext, context: ExecutionContext) -> None:
        series, slide, pixel_size = op_input.receive("slide")
        with self._outcomes.guard(series.name), ExitStack() as cleanup:
            cleanup.enter_context(slide)
            op_output.emit((series, self._analyzer.prepare(slide, pixel_size)), "analysis")
            cleanup.pop_all()


class ResultWriterOperator(Operator):
    """Writes a slide's results into a folder named after its series' UID."""

    def __init__(self, fragment: Fragment, folder: Path, outcomes: Outcomes) -> None:
        self._folder, self._outcomes = folder, outcomes
        super().__init__(fragment, name="result_writer")

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("analysis")

    def compute(self, op_input: InputContext, op_output: OutputContext, context: ExecutionContext) -> None:
        series, analysis = op_input.receive("analysis")
        with self._outcomes.guard(series.name), without_paths(series.name), analysis.slide:
            with open_sinks(analysis, self._folder / series.uid, DICOM_SINKS) as (_, sinks):
                count, tissue_mm2 = stream(analysis, sinks)
                for sink in sinks:
                    sink.finish({})
            self._outcomes.analysed += 1
            logger.info("analysed %s: %d nuclei in %.3g mm² of tissue", series.name, count, tissue_mm2)
