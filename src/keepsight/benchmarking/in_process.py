"""The pipeline's own stages, called in this process, without DVC and its cache."""

import gc
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.project.template import HOME


@dataclass(frozen=True)
class Pipeline:
    layout: Layout
    params: Params

    def run(self, stage: str, *arguments: object) -> None:
        if "stages" not in sys.modules:  # outside a project, those of the release serve
            sys.path.insert(0, str(HOME))
        gc.freeze()  # so that the collection below need not walk all of torch
        try:
            getattr(import_module(f"stages.{stage}"), stage)(self.layout, self.params, *map(str, arguments))
            gc.collect()  # the stage's model, which the end of its own process would free
        finally:
            gc.unfreeze()

    def changed(self, **values: object) -> "Pipeline":
        return Pipeline(self.layout, Params.model_validate(self.params.model_dump() | values))

    def encode(self) -> None:
        """From shards to the frozen features that all methods share."""
        for name in self.params.datasets:
            self.run("zero_shot", name, "upstream" if name in self.params.upstream else "downstream")
        for name in self.params.learned:
            self.run("features", name)

    def plan(self) -> None:
        """An earlier run's outputs go, as under DVC. Its views stay, if this method asks for the same."""
        for folder in (self.layout.checkpoint(0).parent, self.layout.evaluation(0).parent, self.layout.results):
            shutil.rmtree(folder, ignore_errors=True)
        request = self.layout.view_request
        before = request.read_bytes() if request.exists() else None
        self.run("check")
        self.run("method")
        for name in self.params.learned:
            if request.read_bytes() != before or not self.layout.views(name).exists():
                self.run("views", name)
        self.run("plan")

    def finish(self) -> None:
        """From the plan to the summary."""
        for link in self.params.tasks:
            self.run("train", link.id)
            self.run("evaluate", link.id)
        self.run("similarity")
        self.run("metrics")

    def run_all(self) -> None:
        self.encode()
        self.plan()
        self.finish()


@contextmanager
def beside(project: Layout, params: Params) -> Iterator[Pipeline]:
    """A pipeline that reads a project's frozen features, and leaves the project as it is."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Layout(Path(folder))
        scratch.work.mkdir()
        for name in ("data", "gin", "pipeline", "work/backbone", "work/shards", "work/zero_shot", "work/features"):
            (scratch.root / name).symlink_to((project.root / name).resolve())
        yield Pipeline(scratch, params)
