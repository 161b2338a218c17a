"""The commands that start a server."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Host = Annotated[str, Option(help="The address to listen on. Any other needs a token in KEEPSIGHT_TOKEN.")]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")]
AllowHost = Annotated[list[str] | None, Option(metavar="NAME", help="A name under which clients reach the server.")]


def serve(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="An export; by default this project's last run.")
    ] = None,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    allow_host: AllowHost = None,
    top: Annotated[int | None, Option(metavar="K", min=1, help="Also the K likeliest classes.")] = None,
    reject: Annotated[bool, Option("--reject", help="Give no label to an image of none of the classes.")] = False,
    reject_rate: Annotated[
        float | None, Option(metavar="SHARE", help="How many known images it may turn away; by default 0.05.")
    ] = None,
    batch: Annotated[int, Option(min=1, metavar="N", help="The most images that are answered together.")] = 16,
    queue: Annotated[int, Option(min=1, metavar="N", help="The most requests that it holds; more get a 503.")] = 64,
    max_upload: Annotated[float, Option(min=0.001, max=1e6, metavar="MB", help="The largest request.")] = 32,
    with_torch: Annotated[bool, Option("--torch", help="Use torch, also if the export has an ONNX graph.")] = False,
    trust_code: Annotated[bool, Option("--trust-code", help="Let an export run its own Python.")] = False,
) -> None:
    """Answer over HTTP, and take each new model as it appears."""
    from keepsight.commands.serve import serve, source_of
    from keepsight.metrics.answers import USUAL_REJECT_RATE
    from keepsight.service.served import Ask
    from keepsight.service.settings import TOKEN_VARIABLE, Settings

    if reject and reject_rate is None:
        reject_rate = USUAL_REJECT_RATE
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    settings = Settings(host, port, token, tuple(allow_host or ()), max_upload, batch, queue, Ask(top, reject_rate))
    serve(source_of(folder, with_torch, trust_code), settings)


def review(
    path: Annotated[Path, Argument(metavar="PATH", help="A folder of photos, which need no labels.")],
    table: Annotated[
        Path | None, Option(metavar="CSV", help="Where decisions are saved; by default the project's decisions.csv.")
    ] = None,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    allow_host: AllowHost = None,
) -> None:
    """Label photos on a local page, beginning with those that would teach the most."""
    from keepsight.commands.project.tools import find_project
    from keepsight.service.settings import TOKEN_VARIABLE, Settings

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    layout, settings = find_project(), Settings(host, port, token, tuple(allow_host or ()))
    from keepsight.commands.review import review  # imports torch

    review(layout, path, table, settings)


COMMANDS = (serve, review)
