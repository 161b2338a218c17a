"""Finished runs, read from the workspace, from folders, and from Git revisions without checking them out."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from keepsight.artifacts.details import Details
from keepsight.artifacts.layout import Layout
from keepsight.commands.project.tools import git
from keepsight.errors import KeepsightError, unknown
from keepsight.report.comparing.grouping import Run

WORKSPACE = "workspace"
FILES = ("summary.json", "details.json")


def collect(layout: Layout, names: Sequence[str]) -> tuple[list[Run], list[str]]:
    """The runs, and a note on each that cannot be read. With no names, all experiments and the workspace."""
    experiments = _experiments(layout)
    wanted: dict[str, str | Path] = {}
    for name in names:
        matches = {one: revision for one, revision in experiments.items() if fnmatchcase(one.partition("@")[0], name)}
        wanted |= matches
        if not matches:
            folder = layout.results if name == WORKSPACE else Path(name)
            is_folder = name == WORKSPACE or (folder / FILES[1]).is_file()
            wanted[name] = folder if is_folder else _commit(layout, name, experiments)
    if not names:
        wanted = {**experiments, **({WORKSPACE: layout.results} if (layout.results / FILES[1]).is_file() else {})}
    runs, notes = [], []
    for name, revision in wanted.items():
        try:
            summary, details = _contents(layout, revision)
            runs.append(Run(name, summary, Details.parse(details, f"The details.json of {name}")))
        except (OSError, ValueError):
            notes.append(
                f"Left out {name}: its results are not here. It may have failed, or need `dvc pull` or `dvc exp pull`."
            )
    if not runs:
        raise KeepsightError(" ".join(["There is no finished run to compare. Make some with `dvc exp run`.", *notes]))
    return runs, notes


def _experiments(layout: Layout) -> dict[str, str]:
    """By name, oldest first. DVC keeps each under refs/exps/<its parent commit, in two parts>/<name>."""
    found: dict[str, str] = {}
    listing = git(
        layout.root, "for-each-ref", "--sort=committerdate", "--format=%(objectname) %(refname)", "refs/exps/??/*/*"
    )
    for revision, reference in map(str.split, listing.splitlines()):
        name = reference.rpartition("/")[2]
        found[f"{name}@{revision[:7]}" if name in found else name] = revision
    return found


def _commit(layout: Layout, name: str, experiments: dict[str, str]) -> str:
    try:
        return git(layout.root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}").strip()
    except KeepsightError as error:
        raise unknown("experiment, commit or folder of results", name, [*experiments, WORKSPACE, "HEAD"]) from error


def _contents(layout: Layout, revision: str | Path) -> list[Any]:
    if isinstance(revision, Path):
        return [json.loads((revision / name).read_bytes()) for name in FILES]
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    try:
        files = DVCFileSystem(str(layout.root), rev=revision)
        return [json.loads(files.read_bytes(f"/results/{name}")) for name in FILES]
    except DvcException as error:
        raise OSError(error) from error
