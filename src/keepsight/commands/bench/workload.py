"""What is timed: a model, made-up photographs, and the commands that work on them."""

import itertools
import json
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from open_clip.zero_shot_metadata import IMAGENET_CLASSNAMES, SIMPLE_IMAGENET_TEMPLATES
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from keepsight.artifacts.backbone_info import CONFIG_FILE, WEIGHTS_FILE
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import read_samples
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.fetch import WeightsUnavailableError, save_backbone
from keepsight.backbones.names import Source, resolve
from keepsight.commands.bench.timing import command
from keepsight.commands.project import params_file
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers import detection
from keepsight.data.sharding import write_shards
from keepsight.params import Params, chain
from keepsight.pipeline.release import HOME

TEMPLATES = tuple(template("{}") for template in SIMPLE_IMAGENET_TEMPLATES)
GFLOP_AN_IMAGE = 35.1


@dataclass(frozen=True)
class Sizes:
    """The defaults suit a CPU."""

    model: dict[str, Any] = field(default_factory=lambda: open_clip.get_model_config("ViT-B-16-quickgelu"))
    photo: tuple[int, int] = (500, 375)
    classes: int = 100  # of the set that is scored zero-shot
    scored: int = 64  # its images
    step_batch: int = 32
    step_classes: int = 8
    shots: int = 4
    tasks: int = 5  # of DFA-MoE, with two classes each; AREA has `frozen_tasks`
    matrix_rows: int = 1576
    pretrained: str | None = None  # a name in the catalogue; without it, `model` with random weights
    frozen_tasks: int = 2  # its baseline encodes each training image a hundred times


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: list[str]
    train: list[tuple[Path, int]]  # each file with its label, in the order of the shards
    test: list[tuple[Path, int]]


class Workload:
    def __init__(self, root: Path, sizes: Sizes, precision: str, also_float32: bool = True) -> None:
        self.also_float32 = also_float32
        self.layout, self.sizes, self.precision = Layout(root), sizes, precision
        self._random, self._names = np.random.RandomState(0), iter(sorted(set(map(str.lower, IMAGENET_CLASSNAMES))))
        for folder in ("gin", "pipeline"):
            shutil.copytree(HOME / folder, root / folder)
        self.plain_name, self.source = f"local-dir:{self.layout.backbone}", self._save_model()

    def backbone(self, precision: str | None = None) -> Backbone:
        return Backbone(self.layout.backbone, None, precision or self.precision)

    def dataset(self, name: str, classes: int, shots: int, scored: int, templates: Sequence[str] = ()) -> Dataset:
        """Stored and sharded, with `shots` training images a class, and `scored` test images in all."""
        folder = self.layout.root / "photos" / name
        names = list(itertools.islice((one for one in self._names if one.replace(" ", "").isalpha()), classes))
        for split, count in (("train", classes * shots), ("test", max(scored, classes))):
            for number in range(count):
                self._photo(folder / split / names[number % classes] / f"{number:06d}.jpg")
        ingest(detection.read(folder, self.layout.root), Choices(known_templates=templates), self.layout.data / name)
        write_shards(self.layout.data / name, self.layout.shards(name))

        def files(split: str) -> list[tuple[Path, int]]:
            return [(folder / one.source, one.label) for one in read_samples(self.layout.data / name, split)]

        return Dataset(name, names, files("train") if shots else [], files("test"))

    def params(self, method: str, learned: Dataset, tasks: int, **values: Any) -> Params:
        """The method keeps its paper's prompt, which the other side has too."""
        chosen = {"method": method, "downstream": learned.name, "tasks": chain(tasks), "precision": self.precision}
        return Params.model_validate(chosen | {"prompts": "method"} | values)

    def whole_run(
        self, method: str, learned: Dataset, tasks: int, until: str = "metrics", **values: Any
    ) -> tuple[float, Layout]:
        """The seconds of `keepsight run`, in a project that has fetched its backbone, and that project."""
        layout = self._project
        for name in {learned.name, *values.get("upstream", ())} - {one.name for one in layout.data.iterdir()}:
            shutil.copytree(self.layout.data / name, layout.data / name)
        params = self.params(method, learned, tasks, backbone=self.source, **values)
        params_file.update(layout.params, params.model_dump())
        command(layout.root, "dvc", "add", "data")
        command(layout.root, "keepsight", "run", "--until", "backbone")
        (layout.root / "logs" / "timings.jsonl").unlink(missing_ok=True)
        shutil.rmtree(layout.feature_store, ignore_errors=True)  # the other side encodes every image too
        return command(layout.root, "keepsight", "run", "--until", until), layout

    @staticmethod
    def stage_seconds(layout: Layout) -> dict[str, float]:
        """Inside each stage, since the last `whole_run` began. The rest of a run is start-up and DVC."""
        totals: Counter[str] = Counter()
        for log in layout.root.glob("logs/timings.jsonl"):
            for entry in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
                totals[entry["stage"]] += entry["seconds"]
        return {stage: round(seconds, 2) for stage, seconds in totals.items()}

    def plain_run(self, run: str, precision: str, **arguments: Any) -> tuple[float, Tensor]:
        """The seconds of one of `plain_runs`, and its answer."""
        job = {"run": run, "model": self.plain_name, "precision": precision, "arguments": arguments}
        (file := self.layout.root / "job.json").write_text(json.dumps(job, default=str), encoding="utf-8")
        seconds = command(self.layout.root, "keepsight.commands.bench.plain_runs", str(file))
        return seconds, load_file(file.with_suffix(".safetensors"))["answer"].clone()

    @cached_property
    def _project(self) -> Layout:
        from keepsight.commands import init  # it imports DVC, which `check-gpu` does without

        init.create(root := self.layout.root / "project")
        return Layout(root)

    def _save_model(self) -> str:
        """-> its name in params.yaml."""
        if name := self.sizes.pretrained:
            try:
                save_backbone(name, resolve(name, self.layout.pipeline / "backbones.yaml"), self.layout.backbone)
            except WeightsUnavailableError:
                print(f"The hub did not give {name}, so the model has random weights. They take the same time.")
            else:
                return name
        (source := self.layout.root / "model").mkdir()
        torch.manual_seed(0)
        config = {key: value for key, value in self.sizes.model.items() if key != "custom_text"}
        save_file(open_clip.CLIP(**config).state_dict(), source / WEIGHTS_FILE)
        (source / CONFIG_FILE).write_text(json.dumps({"model_cfg": config}))
        save_backbone("random", Source("open_clip", f"local-dir:{source}"), self.layout.backbone)
        return f"local-dir:{source}"

    def _photo(self, path: Path) -> None:
        """Smooth shapes under fine noise, which gives a JPEG file of a usual size."""
        shapes = Image.fromarray(self._random.randint(0, 256, (6, 8, 3), np.uint8)).resize(self.sizes.photo)
        noise = self._random.normal(0, 12, (*self.sizes.photo[::-1], 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(shapes) + noise).clip(0, 255).astype(np.uint8)).save(path, quality=90)
