"""A project under test: its commands, and its pipeline under DVC."""

import contextlib
import io
import json
import shutil
from pathlib import Path
from unittest import mock

import yaml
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


@contextlib.contextmanager
def _modify_lock(path, fs):
    """DVC rewrites dvc.lock after every stage, with a parser that takes longer than these tiny stages do."""
    lock = Path(path)
    content = yaml.load(lock.read_bytes(), yaml.CSafeLoader) if lock.exists() else {}
    yield content
    lock.write_text(yaml.dump(json.loads(json.dumps(content)), Dumper=yaml.CSafeDumper, sort_keys=False))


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

    def repro(self, watch=None, **options):
        """`dvc repro`. Returns the commands that ran, as 'train 2'. `watch` sees each one's process."""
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
            mock.patch("dvc.dvcfile.modify_yaml", _modify_lock),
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
