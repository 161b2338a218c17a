"""`keepsight run` and `keepsight.run`: the whole pipeline in one process, in a project or without one."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keepsight.artifacts.details import Details, Summary
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.storage import read_json
from keepsight.commands import export
from keepsight.commands.project import pinned
from keepsight.commands.project.choice import choice_of
from keepsight.commands.project.locking import locked
from keepsight.commands.project.tools import find_project, is_project, with_own_copy
from keepsight.errors import KeepsightError
from keepsight.pipeline import release, runner
from keepsight.report.text import warning_lines

if TYPE_CHECKING:
    from keepsight.inference.model import Model

Place = str | os.PathLike[str]
DEFAULT_OUT = "keepsight-run"


class Run:
    """A finished run. It keeps its own results and model, whatever runs in the same folder later."""

    def __init__(self, layout: Layout, until: str) -> None:
        self.folder = layout.root
        self._lack: KeepsightError | None = KeepsightError(
            f"This run stopped after `{until}`, and so has no such result."
        )
        self._results: tuple[Summary, Details] | None = None
        if until in ("metrics", "report"):
            self._results = read_json(layout.results / "summary.json"), Details.load(layout.results)
            for warning in warning_lines(self.summary):
                print(warning, file=sys.stderr)
        if until == "report":
            self._scratch = tempfile.TemporaryDirectory(
                dir=layout.scratch(), prefix="model-", ignore_cleanup_errors=True
            )
            try:
                export.export(layout, Path(self._scratch.name) / "model", _link)
                self._lack = None
            except KeepsightError as error:
                self._lack = error

    @property
    def summary(self) -> Summary:
        """The content of results/summary.json."""
        return self._finished()[0]

    @property
    def details(self) -> Details:
        return self._finished()[1]

    @cached_property
    def model(self) -> "Model":
        from keepsight.inference.model import load  # imports torch

        model = load(self._exported(), trust_code=True)
        weakref.finalize(model, id, self._scratch)  # its folder lasts as long as it does, also without this run
        return model

    def export(self, folder: Place, replace: bool = False) -> None:
        """Write the model as `keepsight export` does."""
        export.copy(self._exported(), Path(folder).expanduser(), replace)

    def _finished(self) -> tuple[Summary, Details]:
        if self._results is None:
            raise KeepsightError(self._lack)
        return self._results

    def _exported(self) -> Path:
        if self._lack:
            raise self._lack
        return Path(self._scratch.name) / "model"


def run(project: Place | None = None, *, out: Place | None = None, until: str = "report", **choices: Any) -> Run:
    """Run the stages that are out of date. `choices` are the options of `keepsight use`. See docs/python.md.

    In a `project`, the choices are written into its params.yaml. With `out`, there is no project: a dataset may be
    given by its path, and all files go into that folder. With neither, it takes the project of the working directory
    if there is one and no path is given, and otherwise writes into ./keepsight-run.
    """
    from keepsight.commands.project import standalone  # brings all readers of datasets, which `keepsight run` spares

    if project is not None and out is not None:
        raise KeepsightError("Give either a project or `out`. A project keeps its results in its own folder.")
    if project is None and out is None and not standalone.names_a_path(choices):
        with suppress(KeepsightError):
            project = find_project().root
    if project is None:
        layout = Layout(Path(out or DEFAULT_OUT).expanduser().absolute())
        with standalone.claimed(layout, choices):
            standalone.prepare(layout, choices)
            runner.reproduce(layout, until)
            return Run(layout, until)
    layout = Layout(Path(project).expanduser().absolute())
    if not is_project(layout.root):
        raise KeepsightError(
            f"{project} is not a Keepsight project. To learn it as a dataset, say downstream='{project}'."
        )
    if standalone.names_a_path(choices):
        raise KeepsightError("In a project, store a dataset first with `keepsight add NAME PATH`, and give its name.")
    # Under one lock, no other command comes between the run and the reading of it. A child process takes its own.
    with nullcontext() if release.has_another_copy(layout.root) else locked(layout):
        in_project(layout, until, choices)
        return Run(layout, until)


def in_project(layout: Layout, until: str | None = None, choices: Mapping[str, Any] | None = None) -> None:
    """By default all stages run, also any that the user has added."""
    release.require_refreshed(layout.root)
    if until == "report":
        until = None
    if release.has_another_copy(layout.root):
        _by_own_copy(layout, json.dumps([until, choices], default=str))
        return
    with locked(layout):
        pinned.put_in_place(layout)
        if choices:
            from keepsight.commands import use

            print(use.use(layout, choice_of(choices)).removesuffix(use.NEXT_STEP), file=sys.stderr)
        runner.reproduce(layout, until)


def _by_own_copy(layout: Layout, request: str) -> None:
    command = [sys.executable, "-m", __name__, request]
    if subprocess.run(command, cwd=layout.root, env=with_own_copy(layout.root), check=False).returncode:
        raise KeepsightError("The project's own copy of Keepsight stopped, as it says above.")


def _link(original: Path, copy: Path) -> None:
    """A stage never writes into a file that exists, so a hard link keeps its content at no cost."""
    try:
        copy.hardlink_to(original.resolve())
    except OSError:  # a file system without them
        shutil.copyfile(original, copy)


if __name__ == "__main__":
    from keepsight.errors import exit_on_error

    with exit_on_error():
        in_project(find_project(), *json.loads(sys.argv[1]))
