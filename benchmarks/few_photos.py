"""Every single-label method with its default settings, on a few photos a class, and AREA with its authors'.

    python -m benchmarks.few_photos defaults DATA [METHOD...]
    python -m benchmarks.few_photos area DATA [DATASET...]
    python -m benchmarks.few_photos prompts DATA [METHOD...]
    python -m benchmarks.few_photos area-experts DATA

DATA has the folders eurosat, cifar10 and cifar100. Each has train/ and test/, with a folder for each class.
The figures go into benchmarks/results/few_photos.json, and from there into the tables of the docs.
"""

import gc
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from benchmarks.pages import filled
from keepsight import Classifier
from keepsight.artifacts.checkpoint import tuning_used
from keepsight.inference.arguments import listed_images, read_images
from keepsight.learning.configuration import method_files
from keepsight.learning.core import Core
from keepsight.learning.description import untaught
from keepsight.learning.inputs import Images

ROOT = Path(__file__).parents[1]
STORED = ROOT / "benchmarks/results/few_photos.json"
PAGES = {
    "defaults": ROOT / "docs/tuning.md",
    "area": ROOT / "docs/methods/area.md",
    "prompts": ROOT / "docs/methods/trained-rivals.md",
    "area-experts": ROOT / "docs/reproductions.md",
}
AREA_PROMPT = "a good photo of a {}."
# Changes to the authors' settings.
LONGER, BALANCED = ["epochs = 55", "milestones = [22, 41]"], ["replay_per_class = 20"]
AREA_CHANGES = {
    "None": [],
    "20 replayed draws a class, and not 4": BALANCED,
    "55 epochs, and not 20": LONGER,
    "Both of these": [*BALANCED, *LONGER],
    "Residual maps that start as the identity": ["identity_residuals = True"],
    "Always the newest expert": ["routing = 'newest'"],
    "A residual map for each task": ["residual_per_task = True"],
}
# The bindings of the preset area-cifar100.
FOR_CIFAR = {
    "k": 16,
    "epochs": 40,
    "lr": 0.03,
    "milestones": [15, 28],
    "weight_decay": 0.01,
    "discriminant_weight": 0.2,
}
Row = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """The first photos of each class, in the order of their names."""

    folder: Path
    tasks: int
    shots: int
    scored: int  # photos a class
    validation: bool = False  # True scores the last training photos, for choosing settings

    @property
    def classes(self) -> list[str]:
        return sorted(path.name for path in (self.folder / "train").iterdir())

    def photos(self, split: str, classes: Sequence[str], part: slice) -> tuple[list[Path], list[str]]:
        files = [file for name in classes for file in sorted((self.folder / split / name).iterdir())[part]]
        return files, [file.parent.name for file in files]

    def scored_photos(self) -> tuple[list[Path], list[str]]:
        if self.validation:
            return self.photos("train", self.classes, slice(-self.scored, None))
        return self.photos("test", self.classes, slice(self.scored))

    def taught(self, method: str, **choices: Any) -> tuple[Classifier, str | None]:
        """The model after the last task, and the tuning that it had."""
        model, checkpoints = Classifier("clip-vit-b32", method, precision="bfloat16", **choices), []
        size = len(self.classes) // self.tasks
        for first in range(0, len(self.classes), size):
            model.partial_fit(*self.photos("train", self.classes[first : first + size], slice(self.shots)))
            checkpoints.append(model._model.core.checkpoint)
            gc.collect()  # a task's copy of the backbone, which its hooks keep alive
        return model, tuning_used(checkpoints)

    def accuracy(self, model: Classifier) -> float:
        return round(100 * model.score(*self.scored_photos()), 1)

    def zero_shot(self, model: Classifier) -> float:
        """The accuracy of a model that has learned none of these classes, as on an upstream set."""
        return round(self.judge(self.taught("zero-shot")[0])(model._model.core.method), 1)

    def judge(self, model: Classifier) -> Callable[[Any], float]:
        """Gives any method's accuracy among the classes of this model. The photos are read once."""
        living, (files, labels) = model._model, self.scored_photos()
        read = read_images(listed_images(files), living.frozen.rendering)
        outputs, inner = map(torch.from_numpy, living.features(read))
        blobs = [image.blob for image in read]
        images = Images(blobs, outputs, lambda asked: inner[[blobs.index(blob) for blob in asked]].float())

        @torch.no_grad()
        def accuracy(method: Any) -> float:
            best = method.score(images, living.classes).argmax(1).cpu().numpy()
            return 100 * float(np.mean(np.array(living.record.labels)[best] == labels))

        return accuracy


def defaults(data: Path, methods: Sequence[str]) -> Iterator[tuple[str, Row]]:
    few, upstream = Sample(data / "eurosat", 5, 10, 30), Sample(data / "cifar10", 1, 1, 10)
    for method in methods or method_files(ROOT / "gin", "class_incremental"):
        for sample in [few, replace(few, shots=50)] if method in ("area", "prototype") else [few]:
            model, tuning = sample.taught(method)
            row = {"Method": method, "Photos a class": sample.shots, "Tuning": tuning}
            scores = {"EuroSAT": sample.accuracy(model), "Zero-shot": upstream.zero_shot(model)}
            yield f"{method}, {sample.shots}", row | scores


def area(data: Path, datasets: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """With the authors' settings. The head takes no part in training, so one model serves every weight."""
    samples = {"eurosat": (Sample(data / "eurosat", 5, 300, 100), {}, 16)}
    samples["cifar100"] = Sample(data / "cifar100", 10, 50, 20), FOR_CIFAR, 2
    for name in datasets or samples:
        sample, bindings, viewed = samples[name]
        bindings = {**bindings, "prompt_template": AREA_PROMPT, "view_images_per_class": viewed}
        model, _ = sample.taught("area", tuning="paper", bindings=bindings)
        row = {"Dataset": name, "Photos a class": sample.shots}
        row["Frozen model"] = sample.accuracy(sample.taught("zero-shot")[0])
        row["Class means"] = sample.accuracy(sample.taught("prototype")[0])
        method: Any = model._model.core.method
        accuracy = sample.judge(model)
        for column, weight in {"Experts alone": 0.0, "Head alone": 1.0, "AREA": method.discriminant_weight}.items():
            method.discriminant_weight = weight
            row[column] = round(accuracy(method), 1)
        yield name, row


def prompts(data: Path, methods: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """The photos of `defaults`, in two tasks of five classes."""
    sample = Sample(data / "eurosat", 2, 10, 30)
    for method in methods or ("l2p", "dualprompt", "coda-prompt"):
        yield method, {"Method": method, "EuroSAT in two tasks": sample.accuracy(sample.taught(method)[0])}


def area_experts(data: Path, changes: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """Means over three seeds. Each learns all tasks again from the features and views of one first model."""
    sample = Sample(data / "eurosat", 5, 100, 100)
    common = [f"prompt_template = {AREA_PROMPT!r}", "view_images_per_class = 16"]
    model, _ = sample.taught("area", tuning="paper", bindings=[*common, "epochs = 0"])
    living, accuracy = model._model, sample.judge(model)
    course = living.record.course("edit", 0, living.frozen.untouched.device)
    for change in changes or AREA_CHANGES:
        start = untaught(ROOT / "gin", "class_incremental", "area", "paper", [*common, *AREA_CHANGES[change]])
        scores: dict[str, list[float]] = {}
        for seed in range(3):
            method: Any = Core(start, living.frozen).learn(course, seed).method
            for column, weight in {"Experts alone": 0.0, "g = 0.2": 0.2, "g = 0.5": 0.5, "Head alone": 1.0}.items():
                method.discriminant_weight = weight
                scores.setdefault(column, []).append(accuracy(method))
            gc.collect()
        yield change, {"Change": change} | {column: round(fmean(found), 1) for column, found in scores.items()}


def stored() -> dict[str, dict[str, Row]]:
    return dict(json.loads(STORED.read_text(encoding="utf-8"))) if STORED.is_file() else {}


def with_table(name: str) -> str:
    """The page, with the table between the comments `<!-- NAME -->` and `<!-- end -->`."""
    rows = list(stored()[name].values())
    if name == "defaults":
        few = [row for row in rows if row["Photos a class"] == 10]
        rows = [{key: row[key] for key in ("Method", "EuroSAT", "Zero-shot")} for row in few]
        rows.sort(key=lambda row: (-row["EuroSAT"], row["Method"]))
    table = tabulate(rows, "keys", "pipe", floatfmt=".1f")
    return filled(PAGES[name].read_text(encoding="utf-8"), {name: table})


def main(name: str, data: str, *chosen: str) -> None:
    parts = {"defaults": defaults, "area": area, "area-experts": area_experts, "prompts": prompts}
    for key, row in parts[name](Path(data), chosen):
        print(row, flush=True)
        content = stored()
        content.setdefault(name, {})[key] = row
        STORED.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    PAGES[name].write_text(with_table(name), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
