"""All that a trained model needs, whether it lies in a project or in an export."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.details import Details
from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, evaluate_file
from keepsight.artifacts.storage import Format, read_arrays, write_arrays
from keepsight.errors import KeepsightError
from keepsight.metrics.arrays import Array
from keepsight.params import Scenario

EXPORT = Format("keepsight-export", 1)
INFO_FILE = "keepsight.json"
TEXTS_FILE = "class_texts.safetensors"
BACKBONE, CHECKPOINT, CODE = "backbone", "checkpoint", "code"  # an export's folders


@dataclass(frozen=True)
class About:
    scenario: Scenario
    image_size: int
    precision: str
    tasks: list[list[str]]  # each task's classes or topics
    templates: list[list[str]]  # each task's prompts. The first task's also serve names that were never learned.


@dataclass(frozen=True)
class Bundle:
    about: About
    texts: Array  # [C, D]: the frozen text tower's features of the learned classes
    backbone: Path
    checkpoint: Path
    code: Path  # where a user's own method modules lie

    @classmethod
    def of_project(cls, layout: Layout) -> "Bundle":
        """The model of the last finished run, whatever params.yaml says by now."""
        unfinished = KeepsightError(
            "This project has no finished run. Finish one with `keepsight run`, or `dvc pull` it."
        )
        if not (layout.results / "details.json").is_file():
            raise unfinished
        stamp = Details.load(layout.results).stamp
        last = len(stamp.tasks)
        try:
            checkpoint, plan = Checkpoint.load(layout.checkpoint(last)), Plan.load(evaluate_file(layout.plan, last))
            found = checkpoint.config, checkpoint.code, BackboneInfo.load(layout.backbone).weights
            texts = [Features.load(layout.zero_shot(part.dataset)).texts[part.labels] for part in plan.tasks]
        except FileNotFoundError as error:
            raise unfinished from error
        if found != (stamp.config, stamp.code, stamp.weights) or [p.names for p in plan.tasks] != stamp.tasks:
            raise unfinished
        templates = [stamp.datasets[part.dataset].templates for part in plan.tasks]
        about = About(stamp.scenario, stamp.image_size, stamp.precision, stamp.tasks, templates)
        return cls(about, np.concatenate(texts), layout.backbone, layout.checkpoint(last), layout.root / "src")

    @classmethod
    def of_export(cls, folder: Path) -> "Bundle":
        if not (folder / INFO_FILE).is_file():
            raise KeepsightError(f"{folder} has no {INFO_FILE}. Name a folder that `keepsight export` wrote.")
        about = About(**EXPORT.read(folder / INFO_FILE))
        return cls(
            about, read_arrays(folder / TEXTS_FILE)["texts"], folder / BACKBONE, folder / CHECKPOINT, folder / CODE
        )

    def save_own_files(self, folder: Path) -> None:
        write_arrays(folder / TEXTS_FILE, {"texts": self.texts})
        EXPORT.write(folder / INFO_FILE, asdict(self.about))
