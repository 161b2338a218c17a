"""What is timed: a model with random weights, and made-up photographs. Speed depends on neither's content."""

import itertools
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from open_clip.zero_shot_metadata import IMAGENET_CLASSNAMES, SIMPLE_IMAGENET_TEMPLATES
from PIL import Image
from safetensors.torch import save_file

from keepsight.artifacts.backbone_info import CONFIG_FILE, WEIGHTS_FILE
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import read_samples
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.loading import keeping_models
from keepsight.backbones.names import Source
from keepsight.data.ingest import Choices, ingest
from keepsight.data.readers import detection
from keepsight.data.sharding import write_shards
from keepsight.params import Params, chain
from keepsight.pipeline import runner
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
    tasks: int = 5  # of DFA-MoE, with two classes each; AREA has twice as many
    matrix_rows: int = 1576


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: list[str]
    train: list[tuple[Path, int]]  # each file with its label, in the order of the shards
    test: list[tuple[Path, int]]


class Workload:
    def __init__(self, root: Path, sizes: Sizes, precision: str) -> None:
        self.layout, self.sizes, self.precision = Layout(root), sizes, precision
        self._random, self._names = np.random.RandomState(0), iter(sorted(set(map(str.lower, IMAGENET_CLASSNAMES))))
        for folder in ("gin", "pipeline"):
            shutil.copytree(HOME / folder, root / folder)
        (source := root / "model").mkdir()
        torch.manual_seed(0)
        config = {key: value for key, value in sizes.model.items() if key != "custom_text"}
        save_file(open_clip.CLIP(**config).state_dict(), source / WEIGHTS_FILE)
        (source / CONFIG_FILE).write_text(json.dumps({"model_cfg": config}))
        save_backbone("random", Source("open_clip", f"local-dir:{source}"), self.layout.backbone)
        self.plain_name = f"local-dir:{source}"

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

    def run(self, method: str, learned: Dataset, tasks: int, **values: Any) -> None:
        """From the shards to the summary, as `keepsight run` would without its cache."""
        chosen = {"method": method, "downstream": learned.name, "tasks": chain(tasks), "precision": self.precision}
        for earlier in (self.layout.checkpoint(0).parent, self.layout.evaluation(0).parent, self.layout.results):
            shutil.rmtree(earlier, ignore_errors=True)
        with keeping_models():
            params = Params.model_validate(chosen | values)
            runner.call(self.layout, params, skip=["code", "backbone", "shard", "report"])

    def _photo(self, path: Path) -> None:
        """Smooth shapes under fine noise, which gives a JPEG file of a usual size."""
        shapes = Image.fromarray(self._random.randint(0, 256, (6, 8, 3), np.uint8)).resize(self.sizes.photo)
        noise = self._random.normal(0, 12, (*self.sizes.photo[::-1], 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(shapes) + noise).clip(0, 255).astype(np.uint8)).save(path, quality=90)
