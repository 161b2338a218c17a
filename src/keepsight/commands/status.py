"""`keepsight status`: the last finished model's classes and history, and the changes that have not run."""

from typing import Any

from keepsight.artifacts.layout import Layout
from keepsight.commands.project import presets
from keepsight.data.account import printable
from keepsight.errors import KeepsightError
from keepsight.params import load
from keepsight.pipeline.finished import Finished, consult
from keepsight.pipeline.pending import Pending
from keepsight.report import text
from keepsight.scenarios.parts import inventory


def status(layout: Layout) -> dict[str, Any]:
    """It takes no lock, and so answers during a run too."""
    try:
        found, finished = consult(layout, lambda run: (_of_run(run), run))
    except KeepsightError as error:
        return _without_run(layout, str(error))
    pending = Pending.of(layout, finished.note)
    return found | {"pending": [*pending.changes, *(f"run with the changed {name}" for name in pending.settings)]}


def _of_run(finished: Finished) -> dict[str, Any]:
    stamp, files = finished.stamp, finished.files
    classes = []
    for class_id, name, learned, tested in zip(
        files.own_ids, finished.bundle.about.names, *inventory.photo_counts(files, stamp.scenario), strict=True
    ):
        classes.append({"id": class_id, "name": name, "photos": learned + tested, "learned": learned, "tested": tested})
    measure, scores = inventory.scores_by_task(finished.details)
    history = [
        {"change": change, "score": score} for change, score in zip(inventory.changes(files), scores, strict=True)
    ]
    return {"model": text.title(stamp), "classes": classes, "measure": measure, "history": history}


def _without_run(layout: Layout, reason: str) -> dict[str, Any]:
    params, pending = load(layout.params), []
    if not presets.learns_only_starters(layout, params):
        for name in params.learned:
            pending.append(f"{'learn' if name == params.downstream else 'append'} {name}")
            pending += [edit.described() for edit in params.edits if edit.after == name]
    else:
        reason = "This project has learned none of your photos. Begin with `keepsight teach PATH`."
    return {"model": None, "reason": reason, "classes": [], "measure": None, "history": [], "pending": pending}


def described(found: dict[str, Any]) -> str:
    lines = [found["model"] or found["reason"], ""]
    if found["classes"]:
        header = ["id", "name", "photos", "learned", "tested"]
        lines += [text.columns(header, [[known[key] for key in header] for known in found["classes"]], words=2), ""]
    if found["history"]:
        rows = [[step["change"], text.number(step["score"])] for step in found["history"]]
        lines += [text.columns(["history", found["measure"]], rows, words=1), ""]
    if found["pending"]:
        lines += ["Pending, until `keepsight run`:", *(f"  {change}" for change in found["pending"])]
    elif found["model"]:
        lines.append("Nothing is pending.")
    return printable(lines).rstrip()
