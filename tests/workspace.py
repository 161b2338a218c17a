"""The stages' own functions, called in this process and without DVC."""

import shutil
from pathlib import Path

import keepsight
import tiny
from keepsight.backbones.generative.responding import Item
from keepsight.data.features import Features
from keepsight.data.ingest import Choices, ingest
from keepsight.data.shards import Shards
from keepsight.data.sources import detection
from keepsight.data.store import read_samples
from keepsight.data.texts import read_items
from keepsight.layout import Layout
from keepsight.learning.configuration import method_files
from keepsight.learning.lifecycle import load_method
from keepsight.params import Params, chain
from keepsight.scenarios import step
from keepsight.scenarios.plan_files import Plan, evaluate_file
from keepsight.scenarios.predictions import Evaluation
from keepsight.scenarios.reading import Reader
from keepsight.serving.exporting import export
from keepsight.storage import read_json
from stages import check, evaluate, features, method, metrics, plan, report, shard, similarity, train, views, zero_shot

REPOSITORY = Path(__file__).parents[1]
UPSTREAM = {"near": ("ant", "wasp", "moth"), "far": ("ship", "car", "jet"), "other": ("oak", "fir", "elm")}


def methods_of(scenario):
    return list(method_files(REPOSITORY / "gin", scenario))


METHODS = methods_of("class_incremental")


class Workspace:
    def __init__(self, root, params):
        self.layout, self.params = Layout(root), params

    @classmethod
    def create(cls, root, backbone, classes=tiny.CLASSES, upstream=UPSTREAM, backbone_name="clip-vit-b16", **values):
        """Everything up to the frozen features. A dataset is its class names, its files or its stored folder."""
        defaults = {"downstream": "animals", "upstream": list(upstream), "tasks": chain(3), "tuning": "small"}
        self = cls(root, Params(backbone=backbone_name, **defaults | values))
        for folder in ("gin", "pipeline"):
            shutil.copytree(REPOSITORY / folder, root / folder)
        shutil.copytree(backbone, self.layout.backbone)
        for name, names in {"animals": classes, **upstream}.items():
            if isinstance(names, Path):
                shutil.copytree(names, self.layout.data / name)
            else:
                source = tiny.write(root / "sources" / name, names if isinstance(names, dict) else tiny.files(names))
                ingest(detection.read(source, root), Choices(), self.layout.data / name)
            self.run(shard.shard, name)
            self.run(zero_shot.zero_shot, name, "downstream" if name == "animals" else "upstream")
        self.run(features.features, "animals")
        return self

    def copy(self, root, **values):
        shutil.copytree(self.layout.root, root)
        return Workspace(root, Params(**self.params.model_dump() | values))

    def run(self, stage, *arguments):
        stage(self.layout, self.params, *map(str, arguments))

    def plan(self):
        self.run(check.check)
        self.run(method.method)
        for name in self.params.learned:
            self.run(views.views, name)
        self.run(plan.plan)
        return self

    def train(self, *tasks):
        for task in tasks or range(1, len(self.params.tasks) + 1):
            self.run(train.train, task)
        return self

    def summarise(self, with_report=False):
        for link in self.params.tasks:
            self.run(evaluate.evaluate, link.id)
        self.run(similarity.similarity)
        self.run(metrics.metrics)
        if with_report:
            self.run(report.report)
        return read_json(self.layout.results / "summary.json")

    def evaluation(self, task):
        return Evaluation.load(self.layout.evaluation(task))

    def details(self):
        return self.result("details.json")

    def result(self, name):
        return read_json(self.layout.results / name)

    def backbone(self):
        return step(self.params.scenario, "model").load(self.layout.backbone, None, "float32")

    def load(self, task):
        return load_method(self.layout.checkpoint(task), self.backbone())

    def scored(self, task):
        """The downstream test images and classes after a task, and those of the first upstream set."""
        planned = Plan.load(evaluate_file(self.layout.plan, task))
        reader = Reader(self.layout, self.layout.zero_shot, "cpu")
        return [(reader.images(parts), reader.classes(parts)) for parts in (planned.tasks, planned.upstream[:1])]

    def scored_scenes(self, task):
        """All downstream test images, the classes seen after a task, and which of them each image shows."""
        parts = Plan.load(evaluate_file(self.layout.plan, task)).tasks
        reader = Reader(self.layout, self.layout.zero_shot, "cpu")
        images, _, shown = reader.everything("animals")
        return images, reader.classes(parts), shown[:, [label for part in parts for label in part.labels]]

    def items(self, topics=None):
        """Training items of a dataset of texts."""
        stored = read_items(Shards(self.layout.shards("animals")), self.layout.features("animals"), topics)
        return [Item(one.image, one.embedding, one.question, one.answers, one.ocr) for one in stored]

    def exported(self, folder):
        """The finished run's export, loaded, and the files of the scored images in the order of their ids."""
        (self.layout.results / "summary.txt").touch()
        export(self.layout, folder)
        chosen = Features.load(self.layout.zero_shot("animals")).ids
        samples = read_samples(self.layout.data / "animals", "test")
        return keepsight.load(folder), [self.layout.root / "sources/animals" / samples[n].source for n in chosen]
