"""The command that analyses images."""

from stainseg_monai.commands.options import with_options
from stainseg_monai.core.options import OPTIONS, Options
from stainseg_monai.core.process import importing, keep_large_arrays


@with_options(OPTIONS)
def run(*inputs: str, output: str, options: Options) -> None:
    """Normalize the stain of H&E images or slides, and find and type every nucleus. Finished inputs are skipped.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: the folder in which each input gets a folder of results.
    """
    with importing():
        from stainseg_monai.analysis.analyzer import Analyzer
        from stainseg_monai.cohort.batch import Batch

    keep_large_arrays()
    Batch(Analyzer(options=options), inputs, output).run()
