"""A project under test: its commands, and its pipeline under DVC."""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

from dvc.exceptions import ReproductionError
from dvc.repo import Repo
from dvc.stage.exceptions import StageCmdFailedError

import forking
import tiny
from keepsight.artifacts.layout import Layout
from keepsight.commands import cli
from keepsight.commands.project import params_file
from keepsight.commands.project.tools import git
from keepsight.errors import KeepsightError
from keepsight.params import load
from keepsight.pipeline import runner


def documented_method(page, name="nearest-neighbour"):
    """The two files that a release's docs/new-method.md shows of a method."""
    files = dict(re.findall(r"^`([\w/.-]+)`:\n\n```\w*\n(.*?)```", page, re.MULTILINE | re.DOTALL))
    return {path: files[path] for path in (f"src/{name.replace('-', '_')}.py", f"gin/{name}.gin")}


class Project:
    def __init__(self, root):
        self.root, self.layout = root, Layout(root)

    def copy(self, root):
        shutil.copytree(self.root, root)
        return Project(root)

    def keepsight(self, *arguments):
        """Run a command, and return what it printed. A KeepsightError comes through."""
        with contextlib.chdir(self.root), contextlib.redirect_stdout(io.StringIO()) as printed:
            cli.app([str(argument) for argument in arguments], standalone_mode=False)
        return printed.getvalue()

    def add(self, name, classes, **counts):
        source = tiny.write(self.root.parent / f"source-{name}", tiny.files(classes, **counts))
        return self.keepsight("add", name, source)

    @property
    def params(self):
        return load(self.layout.params)

    def set(self, **values):
        params_file.update(self.layout.params, values)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def use_tiny(self, clip_source, *more):
        """Six small classes on the tiny model."""
        self.add("animals", tiny.CLASSES)
        model = ("--backbone", f"local-dir:{clip_source}", "--image-size", 0, "--precision", "float32")
        self.keepsight("use", *model, "--downstream", "animals", "--tuning", "small", *more)

    def run(self, until=None):
        """`keepsight run`. Returns the stages that ran, as 'train 2'."""
        return runner.reproduce(self.layout, until)

    def command(self, *words, **environment):
        """`python -m WORDS`, with nothing patched. Returns what it printed."""
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        options = {"cwd": self.root, "env": os.environ | {"PATH": path} | environment, "text": True}
        done = subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def repro(self, watch=None, **options):
        """`dvc repro`, with each stage forked to save importing torch. `watch` sees each one's process."""
        return self._run(lambda repo: repo.reproduce(**options), watch)

    def experiment(self, name, *settings, temp=False):
        """`dvc exp run -n name -S ...`, likewise."""
        return self._run(lambda repo: repo.experiments.run(name=name, params=settings, tmp_dir=temp))

    def commit(self):
        git(self.root, "add", "--all")
        git(self.root, "commit", "--allow-empty", "--message", "A step")

    def _run(self, action, watch=None):
        ran = []

        def run(executable, command, cwd, **_):
            ran.append(" ".join(command.removeprefix("python -m stages.").split()[:2]))
            process = forking.start(command, cwd)
            if watch:
                watch(ran[-1], process)
            process.join()
            if process.exitcode:
                raise StageCmdFailedError(command, process.exitcode)

        with (
            contextlib.chdir(self.root),
            mock.patch("dvc.stage.run._run", run),
            Repo() as repo,
        ):
            try:
                action(repo)
            except ReproductionError as error:
                raise KeepsightError(f"{ran}: {(self.root / 'stderr.log').read_text()}") from error
        return ran

    def result(self, name):
        return json.loads((self.layout.results / name).read_text())

    def outputs(self):
        return tiny.contents(self.layout.work) | tiny.contents(self.layout.results)


def follow_tutorial(blocks, home, backbone):
    """Run a page's shell blocks with a tiny backbone. Returns the project, and what each line printed."""
    project, printed = Project(home), {}
    for line in (line for kind, block in blocks if kind == "sh" for line in block.splitlines()):
        program, *words = (word.replace("~", str(home)) for word in shlex.split(line))
        if program == "cd":
            project = Project(Path(*words))
            project.set(backbone=f"local-dir:{backbone}", image_size=None, precision="float32")
        elif program != "curl" and words[0] not in ("review", "serve"):  # a server runs until it is stopped
            printed[line] = git(project.root, *words) if program == "git" else project.keepsight(*words)
    return project, printed
