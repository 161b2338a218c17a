"""`keepsight review`: the project's server, with a page for labelling the photos of a folder."""

import sys
from pathlib import Path

from fastapi import FastAPI

from keepsight.artifacts.layout import Layout
from keepsight.commands.project.last_model import ProjectSource
from keepsight.data.decisions import Decisions
from keepsight.errors import KeepsightError
from keepsight.features.store import FolderStore
from keepsight.pipeline.finished import Finished
from keepsight.service import app, listening
from keepsight.service.following import Follower
from keepsight.service.guards import PAGE
from keepsight.service.review.desk import Desk
from keepsight.service.review.examiner import Examiner
from keepsight.service.review.routes import add_page
from keepsight.service.review.scanning import Scanner, photos_in
from keepsight.service.review.teaching import Teacher
from keepsight.service.review.thumbnails import Thumbnails
from keepsight.service.settings import Settings

TABLE = "decisions.csv"


def review(layout: Layout, folder: Path, table: Path | None, settings: Settings) -> None:
    table = (table or layout.root / TABLE).expanduser().absolute()
    with listening.listener(settings) as listener:
        application = create(layout, folder, table, settings)
        address = f"{listening.url_of(listener)}{PAGE}{'?token=YOUR_TOKEN' if settings.token else ''}"
        print(f"Open {address} in a browser. Each decision is saved at once in {table}. Ctrl-C stops.", flush=True)
        listening.run(application, listener)


def create(layout: Layout, folder: Path, table: Path, settings: Settings) -> FastAPI:
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise KeepsightError(f"{folder} is not a folder. Name the one that holds the photos to review.")
    if not photos_in(folder):
        print(f"note: There is no image in {folder}, so the page has only the suspect labels.", file=sys.stderr)
    if table.suffix.lower() != ".csv":
        raise KeepsightError(f"Decisions are saved as CSV, so {table.name} must end in .csv.")
    decisions = Decisions(table)
    decisions.read()  # a table that is damaged is named before the model is read

    def examiner(run: Finished, version: str) -> Examiner:
        return Examiner(run.bundle, run.files, FolderStore(layout.feature_store), version)

    follower = Follower(ProjectSource(layout, examiner), settings.usual)
    command = [sys.executable, "-m", "keepsight", "teach", str(table)]
    teacher = Teacher(command, layout.root, layout.scratch() / "keepsight-review.log")
    thumbnails = Thumbnails(layout.scratch() / "keepsight-thumbnails.sqlite")
    scanner = Scanner(folder, lambda: follower.model, thumbnails, teacher.running)
    application = app.create(follower, settings, [scanner, teacher])
    add_page(application, Desk(scanner, decisions, thumbnails), teacher, follower)
    return application
