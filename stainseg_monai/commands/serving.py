"""Commands that start a server."""

import os
import sys
import threading
import webbrowser
from importlib.util import find_spec
from pathlib import Path

from stainseg_monai.commands.options import number, optional_path, with_options
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import APP_OPTIONS, Options


def view(*output: str, port: str | None = None, slides: str | None = None) -> None:
    """Show a result, or a cohort of results, in the browser. Ctrl+C stops it.

    Args:
        output: the folder that `stainseg run` wrote, or one result's folder in it.
        port: the port to listen on; by default 8765, or any free one if that is taken.
        slides: a folder in which to look for original slides that have moved.
    """
    if len(output) != 1:
        raise StainsegError("name one folder of results: stainseg view OUT")
    from stainseg_monai.apps.viewer.results import Results
    from stainseg_monai.apps.viewer.server import ViewerServer

    with ViewerServer(Results(Path(output[0]), optional_path(slides)), number(int, "port", port)) as server:
        print(f"Showing {output[0]} at {server.url} (Ctrl+C stops it)", flush=True)
        threading.Thread(target=server.results.read_ahead, daemon=True).start()
        # Without a screen, Python would open a text browser in this terminal.
        if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()


@with_options({name: option for name, option in APP_OPTIONS.items() if name != "model"})
def label(
    *,
    studies: str,
    port: str = "8000",
    host: str = "127.0.0.1",
    mpp: str | None = None,
    models: str | None = None,
    workspace: str | None = None,
    options: Options,
) -> None:
    """Serve MONAI Label, so that nuclei can be corrected in the browser and the model learns from that.

    Args:
        studies: the folder of slides and tiles. They are only read.
        port: the port to listen on.
        host: the address to listen on; by default only this machine can connect.
        mpp: µm per pixel, for uploads and files that record none.
        models: folders of bundles that you trained, with commas between them.
        workspace: the folder for labels and trained models; by default stainseg/ among the studies.
    """
    port_number, pixel_size = number(int, "port", port) or 0, number(float, "mpp", mpp)
    if find_spec("monailabel") is None:
        raise StainsegError("MONAI Label needs an environment of its own; in the clone, run: make label STUDIES=DIR")
    from stainseg_monai.apps.label.server import serve

    folders = [folder for folder in (models or "").split(",") if folder]
    serve(studies, host, port_number, folder=workspace, mpp=pixel_size, models=folders, **options.changed)
