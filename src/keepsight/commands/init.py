"""`keepsight init`: make a Git and DVC project that holds the user's choices, and pins this release."""

import shutil
from pathlib import Path

from filelock import FileLock, Timeout

import keepsight
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import stored_names
from keepsight.commands.project import params_file, pinned, presets, template
from keepsight.commands.project.tools import git
from keepsight.commands.project.transaction import Transaction
from keepsight.distributed.machine import native_precision
from keepsight.errors import KeepsightError, brief
from keepsight.pipeline import release, with_dvc

_WORKSHOP = ".keepsight-init"


def create(target: Path, vendored: bool = False) -> None:
    """The project is built in a hidden folder and then moved, so a failure has nothing else to remove."""
    target = target.resolve()
    workshop = target.parent / f"{_WORKSHOP}-{target.name[:50]}"
    if target.exists() and not workshop.exists():  # it may be a disk of its own, or the working directory
        workshop = target / _WORKSHOP
    if not workshop.exists():
        _require_empty(target, workshop)
    workshop.mkdir(parents=True, exist_ok=True)
    transaction, lock = Transaction(target.parent, workshop / "drafts"), FileLock(workshop / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise KeepsightError(f"Another `keepsight init` is making {target}.") from error
    try:
        transaction.recover()
        _require_empty(target, workshop)
        _fill(Layout(draft := transaction.home / "project"), vendored)
        transaction.apply(_moves(draft, target))
    finally:
        try:
            transaction.recover()
        finally:
            lock.release()
        shutil.rmtree(workshop, ignore_errors=True)


def _require_empty(target: Path, workshop: Path) -> None:
    if target.exists() and (not target.is_dir() or set(target.iterdir()) - {workshop}):
        raise KeepsightError(f"{target} is not empty. Name a new or empty folder.")


def _moves(draft: Path, target: Path) -> dict[str, Path]:
    if not target.exists():
        return {target.name: draft}
    # With dvc.yaml, which comes last, commands take the folder for a project.
    entries = sorted(draft.iterdir(), key=lambda entry: (entry.name == "dvc.yaml", entry.name))
    if taken := [entry.name for entry in entries if (target / entry.name).exists()]:
        raise KeepsightError(f"Something else wrote {brief(taken)} into {target}. Name a new or empty folder.")
    return {f"{target.name}/{entry.name}": entry for entry in entries}


def _fill(layout: Layout, vendored: bool) -> None:
    for name, content in template.installed(vendored).items():
        (layout.root / name).parent.mkdir(parents=True, exist_ok=True)
        (layout.root / name).write_bytes(content)
    # A clone's params may have been changed since it was made.
    machine = {"precision": native_precision()}
    layout.params.write_bytes(params_file.updated(layout.params, presets.preset_values(layout, "starter") | machine))

    git(layout.root, "init", "--quiet")
    with_dvc.initialise(layout.root)
    pinned.copy_starters(layout, stored_names(release.starter_data(layout.root)))
    git(layout.root, "add", "--all")
    # DVC experiments need a first commit, also where Git has not been told who the user is.
    known = git(layout.root, "config", "--default", "", "user.email").strip()
    identity = () if known else ("-c", "user.name=Keepsight", "-c", "user.email=keepsight@localhost")
    git(
        layout.root,
        *identity,
        "commit",
        "--quiet",
        "--message",
        f"{template.FIRST_COMMIT} {keepsight.__version__} project",
    )
