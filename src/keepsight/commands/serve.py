"""`keepsight serve`: answers over HTTP, from an export or from the project's model."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from keepsight.errors import KeepsightError
from keepsight.service import listening
from keepsight.service.exports import ExportSource
from keepsight.service.following import Follower, Source
from keepsight.service.served import Served
from keepsight.service.settings import Settings


def serve(source: Source[Served], settings: Settings) -> None:
    with listening.listener(settings) as listener:
        with ThreadPoolExecutor(1) as loader:
            loading = loader.submit(Follower, source, settings.usual)
            from keepsight.service import app  # FastAPI takes half a second, in which the model is read
        follower, url = loading.result(), listening.url_of(listener)
        print(f"Serving the model {follower.model.version} with {follower.model.runtime} at {url}", flush=True)
        listening.run(app.create(follower, settings), listener)


def source_of(folder: Path | None, with_torch: bool, trust_code: bool) -> Source[Served]:
    if folder:
        return ExportSource(folder.expanduser().absolute(), with_torch, trust_code)
    from keepsight.commands.project.tools import find_project

    try:
        layout = find_project()
    except KeepsightError as error:
        raise KeepsightError("Name an export, as in `keepsight serve DIR`, or run this in a project.") from error
    from keepsight.commands.project.last_model import ProjectSource, plain_model  # imports torch

    return ProjectSource(layout, plain_model)
