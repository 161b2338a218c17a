"""A small run whose stages can be called one at a time, in this process and with no cache."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, evaluate_file
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.storage import read_json
from keepsight.artifacts.store import read_samples
from keepsight.artifacts.texts import read_items
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.generative.responding import Item
from keepsight.commands.export import export
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers import detection
from keepsight.distributed.device import device
from keepsight.distributed.memory import UNLIMITED
from keepsight.inference.model import Model, load
from keepsight.learning.inputs import Classes, Images
from keepsight.learning.lifecycle import load_method
from keepsight.metrics.arrays import Array
from keepsight.params import Params, chain
from keepsight.pipeline import release, runner
from keepsight.scenarios.choice import scenario_named
from keepsight.scenarios.parts.reading import Labelled, Reader
from keepsight.testing import samples

LEARNED = "animals"
UPSTREAM = {"near": ("ant", "wasp", "moth"), "far": ("ship", "car", "jet"), "other": ("oak", "fir", "elm")}

Dataset = Sequence[str] | samples.Files | Path  # its class names, its files, or its stored folder


class Workspace:
    def __init__(self, root: Path, params: Params) -> None:
        self.layout, self.params = Layout(root), params

    @classmethod
    def create(
        cls,
        root: Path,
        backbone: Path,
        classes: Dataset = samples.CLASSES,
        upstream: Mapping[str, Dataset] = UPSTREAM,
        backbone_name: str = "clip-vit-b16",
        project: Path = release.HOME,
        **values: Any,
    ) -> Self:
        """Everything up to the frozen features, for three tasks, with the methods of `project`."""
        defaults = {"downstream": LEARNED, "upstream": list(upstream), "tasks": chain(3), "tuning": "small"}
        self = cls(root, Params.model_validate({"backbone": backbone_name} | defaults | values))
        shutil.copytree(project / "gin", root / "gin")
        shutil.copytree(release.HOME / "pipeline", root / "pipeline")
        if (project / "src").is_dir():
            shutil.copytree(project / "src", root / "src", ignore=shutil.ignore_patterns("keepsight", "__pycache__"))
        shutil.copytree(backbone, self.layout.backbone)
        for name, dataset in {LEARNED: classes, **upstream}.items():
            if isinstance(dataset, Path):
                shutil.copytree(dataset, self.layout.data / name)
            else:
                files = dataset if isinstance(dataset, Mapping) else samples.files(dataset)
                source = samples.write(root / "sources" / name, files)
                ingest(detection.read(source, root), Choices(), self.layout.data / name)
        return self.call("shard", "zero_shot", "features")

    def copy(self, root: Path, **values: Any) -> Self:
        shutil.copytree(self.layout.root, root)
        return type(self)(root, Params.model_validate(self.params.model_dump() | values))

    def call(self, *stages: str, only: object = None) -> Self:
        runner.call(self.layout, self.params, *stages, only=only)
        return self

    def plan(self) -> Self:
        return self.call("check", "method", "views", "plan")

    def train(self, *tasks: int) -> Self:
        for task in tasks or [None]:
            self.call("train", only=task)
        return self

    def summarise(self, with_report: bool = False) -> Any:
        return self.call("evaluate", "novelty", "similarity", "metrics", *["report"] * with_report).result(
            "summary.json"
        )

    def evaluation(self, task: int) -> Evaluation:
        return Evaluation.load(self.layout.evaluation(task))

    def result(self, name: str) -> Any:
        return read_json(self.layout.results / name)

    def backbone(self) -> Backbone:
        return scenario_named(self.params.scenario).backbone(self.layout.backbone, None, "float32", UNLIMITED)

    def load(self, task: int) -> Any:
        return load_method(self.layout.checkpoint(task), self.backbone())

    def scored(self, task: int) -> list[tuple[Labelled, Classes]]:
        """The learned classes and their test images after a task, and those of the first upstream set."""
        planned, reader = Plan.load(evaluate_file(self.layout.plan, task)), self._reader()
        return [(reader.images(parts), reader.classes(parts)) for parts in (planned.tasks, planned.upstream[:1])]

    def scored_scenes(self, task: int) -> tuple[Images, Classes, Array]:
        """With several labels: all test images, the classes seen after a task, and which of them each image shows."""
        parts, reader = Plan.load(evaluate_file(self.layout.plan, task)).tasks, self._reader()
        images, _, shown = reader.everything(LEARNED)
        return images, reader.classes(parts), shown[:, [label for part in parts for label in part.labels]]

    def items(self, topics: Sequence[int] | None = None) -> list[Item]:
        """The training items of a dataset of texts."""
        stored = read_items(Shards(self.layout.shards(LEARNED)), self.layout.features(LEARNED), topics)
        return [Item(one.image, one.embedding, one.question, one.answers, one.ocr) for one in stored]

    def exported(self, folder: Path) -> tuple[Model, list[Path]]:
        """The finished run's export, loaded, and the files of the scored images in the order of their ids."""
        (self.layout.results / "summary.txt").touch()
        export(self.layout, folder)
        chosen = Features.load(self.layout.zero_shot(LEARNED)).ids
        stored = read_samples(self.layout.data / LEARNED, "test")
        files = [self.layout.root / "sources" / LEARNED / stored[number].source for number in chosen]
        return load(folder, trust_code=True), files

    def _reader(self) -> Reader:
        return Reader(self.layout, self.layout.zero_shot, device())
