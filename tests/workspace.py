"""The stages' own functions, called in this process and without DVC."""

import shutil
from pathlib import Path

import tiny
from keepsight.backbones.backbone import Backbone
from keepsight.data.ingest import Choices, ingest
from keepsight.data.sources import detection
from keepsight.layout import Layout
from keepsight.learning.lifecycle import load_method
from keepsight.params import Params, chain
from keepsight.scenarios.class_incremental.inputs import Reader
from keepsight.scenarios.class_incremental.plan_files import Plan, evaluate_file
from keepsight.storage import read_json
from stages import check, evaluate, features, method, metrics, plan, report, shard, similarity, train, views, zero_shot

REPOSITORY = Path(__file__).parents[1]
METHODS = sorted(path.stem for path in (REPOSITORY / "gin").glob("*.gin"))
UPSTREAM = {"near": ("ant", "wasp", "moth"), "far": ("ship", "car", "jet"), "other": ("oak", "fir", "elm")}


class Workspace:
    def __init__(self, root, params):
        self.layout, self.params = Layout(root), params

    @classmethod
    def create(cls, root, backbone, classes=tiny.CLASSES, upstream=UPSTREAM, **values):
        """Everything up to the frozen features."""
        defaults = {"downstream": "animals", "upstream": list(upstream), "tasks": chain(3), "tuning": "small"}
        self = cls(root, Params(**defaults | values))
        for folder in ("gin", "pipeline"):
            shutil.copytree(REPOSITORY / folder, root / folder)
        shutil.copytree(backbone, self.layout.backbone)
        for name, names in {"animals": classes, **upstream}.items():
            source = tiny.write(root / "sources" / name, tiny.files(names))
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
        self.run(views.views, "animals")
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

    def details(self):
        return read_json(self.layout.results / "details.json")

    def load(self, task):
        return load_method(self.layout.checkpoint(task), Backbone(self.layout.backbone))

    def scored(self, task):
        """The downstream test images and classes after a task, and those of the first upstream set."""
        planned = Plan.load(evaluate_file(self.layout.plan, task))
        reader = Reader(self.layout, self.layout.zero_shot, "cpu")
        return [(reader.images(parts), reader.classes(parts)) for parts in (planned.tasks, planned.upstream[:1])]
