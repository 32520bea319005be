"""`mogic studio`."""

import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from mogic.cli.options import Device, Model, load_model


def studio(
    port: Annotated[int, Option(min=0, max=65535, help="0 selects a free port.")] = 8080,
    host: Annotated[
        str, Option(help="The listening address. Any but a loopback address requires a token.")
    ] = "127.0.0.1",
    data: Annotated[Path | None, Option(help="A data set to browse and review.")] = None,
    projects: Annotated[
        Path | None, Option(help="The directory of saved projects.", show_default="~/mogic-projects")
    ] = None,
    token: Annotated[
        str | None,
        Option(envvar="MOGIC_STUDIO_TOKEN", help="The access token. By default a random one, if --host requires it."),
    ] = None,
    model: Model = None,
    device: Device = None,
) -> None:
    """Generate, edit and download motion in the browser."""
    from mogic.data import Dataset
    from mogic.studio import Studio
    from mogic.studio.exports import encode_glb

    dataset = Dataset(data) if data else None
    loaded_model = load_model(model, device)
    if "text" in loaded_model.config.tasks:
        # Warm-up, to reduce the latency of the first request. Resampling imports SciPy's splines.
        encode_glb(loaded_model.generate("a person walks").resample(30))
    server = Studio(loaded_model, dataset, host, port, projects_directory=projects, token=token)
    print(f"The studio is at {server.login_url} until you press Ctrl-C.", flush=True)
    print(f"Projects are saved in {server.projects_directory}.", flush=True)
    if sys.stdout.isatty():
        webbrowser.open(server.login_url)
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
    server.stop()
