"""Commands that start a server."""

from importlib.util import find_spec

from stainseg_monai.commands.options import number
from stainseg_monai.core.errors import StainsegError


def label(
    *,
    studies: str,
    port: str = "8000",
    host: str = "127.0.0.1",
    mpp: str | None = None,
    models: str | None = None,
    workspace: str | None = None,
    normalizer: str | None = None,
    reference: str | None = None,
) -> None:
    """Serve MONAI Label, so that nuclei can be corrected in QuPath and the model learns from that.

    Args:
        studies: the folder of slides and tiles. They are only read.
        port: the port to listen on.
        host: the address to listen on; by default only this machine can connect.
        mpp: µm per pixel, for uploads and files that record none.
        models: folders of bundles that you trained, with commas between them.
        workspace: the folder for labels and trained models; by default stainseg/ among the studies.
        normalizer: for the restained view, as in `stainseg run`.
        reference: for the restained view, as in `stainseg run`.
    """
    port_number, pixel_size = number(int, "port", port) or 0, number(float, "mpp", mpp)
    if find_spec("monailabel") is None:
        raise StainsegError("MONAI Label needs an environment of its own; in the clone, run: make label STUDIES=DIR")
    from stainseg_monai.apps.label.server import serve

    folders = [folder for folder in (models or "").split(",") if folder]
    stain = {"normalizer": normalizer, "reference": reference}
    serve(studies, host, port_number, folder=workspace, mpp=pixel_size, models=folders, **stain)
