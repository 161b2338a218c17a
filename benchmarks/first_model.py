"""A first model from 30 phone photos, its answers, and the light commands, each beside a plain script, as JSON.

    python -m benchmarks.first_model [--repeats N] [--backbone NAME] [--only ROW]

Every time is that of whole processes, from the start of Python, and is the median of the repeats. The two sides take
turns. The weights are already downloaded, and neither side asks the hub.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from keepsight.distributed.parallel import cores
from keepsight.params import load

CLASSES, PHOTOS_A_CLASS = ("moss", "rust", "slate"), 10
WIDTH, HEIGHT = 4032, 3024

PLAIN_SCRIPT = """
import sys
from pathlib import Path

import joblib
import open_clip
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression

job, paths = sys.argv[1], [Path(word) for word in sys.argv[2:]]
model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", pretrained="openai")
pixels = torch.stack([preprocess(ImageOps.exif_transpose(Image.open(path))) for path in paths])
with torch.no_grad():
    features = model.eval().encode_image(pixels, normalize=True).numpy()
if job == "fit":
    joblib.dump(LogisticRegression().fit(features, [path.parent.name for path in paths]), "head.joblib")
else:
    print(joblib.load("head.joblib").predict(features))
"""

CLASSIFIER_SCRIPT = """
import sys
from pathlib import Path

import keepsight

backbone, paths = sys.argv[1], [Path(word) for word in sys.argv[2:]]
keepsight.Classifier(backbone).fit(paths, [path.parent.name for path in paths])
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    peak_megabytes: float


def write_photos(folder: Path) -> list[Path]:
    """Shapes of all sizes in a class's tint, under a sensor's grain. Every third was taken with the phone upright."""
    random, paths = np.random.default_rng(0), []
    grain = random.normal(0, 4, (HEIGHT + 64, WIDTH, 1)).astype(np.int16)
    for name, tint in zip(CLASSES, [(90, 140, 80), (160, 100, 70), (100, 110, 140)], strict=True):
        (folder / name).mkdir(parents=True)
        for number in range(PHOTOS_A_CLASS):
            scene = Image.new("RGB", (4, 3), tint)
            for cells in (4, 12, 36, 112, 336, 1008):
                size = (cells, cells * 3 // 4)
                detail = random.normal(0, 40 / cells**0.25, (size[1], size[0], 1)) + random.normal(0, 2, 3)
                values = np.asarray(scene.resize(size, Image.Resampling.BICUBIC)) + detail
                scene = Image.fromarray(values.clip(0, 255).astype(np.uint8))
            values = np.asarray(scene.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)) + grain[number:][:HEIGHT]
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = 6 if number % 3 == 0 else 1
            paths.append(folder / name / f"IMG_{number:04d}.jpg")
            Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=92, exif=exif)
    return paths


def python(folder: Path, *words: str | Path) -> Cost:
    with tempfile.TemporaryFile() as said:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=said, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            said.seek(0)
            sys.exit(said.read().decode(errors="replace")[-3000:])
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def keepsight(folder: Path, *words: str | Path) -> Cost:
    return python(folder, "-m", "keepsight", *words)


def total(*costs: Cost) -> Cost:
    """Of commands that follow each other."""
    seconds, processor_seconds = sum(cost.seconds for cost in costs), sum(cost.processor_seconds for cost in costs)
    return Cost(seconds, processor_seconds, max(cost.peak_megabytes for cost in costs))


class Sides:
    """Each side of a row is a method. They work in one folder, and the later ones use the project that `teach` made."""

    def __init__(self, root: Path, backbone: str) -> None:
        self.root, self.backbone, self.folder = root, backbone, root / "photos"
        self.photos = write_photos(self.folder)
        self.project = root / "taught"
        self._numbers = itertools.count(1)

    def plain_fit(self) -> Cost:
        return python(self.root, "-c", PLAIN_SCRIPT, "fit", *self.photos)

    def plain_scoring(self) -> Cost:
        return python(self.root, "-c", PLAIN_SCRIPT, "score", *self.photos)

    def plain_scoring_of_one(self) -> Cost:
        return python(self.root, "-c", PLAIN_SCRIPT, "score", self.photos[0])

    def import_open_clip(self) -> Cost:
        return python(self.root, "-c", "import open_clip")

    def classifier_fit(self) -> Cost:
        return python(self.root, "-c", CLASSIFIER_SCRIPT, self.backbone, *self.photos)

    def init_teach(self) -> Cost:
        self.project = self._new_place()
        made = keepsight(self.root, "init", self.project)
        return total(made, keepsight(self.project, "teach", self.folder, "--backbone", self.backbone))

    def init_add_use_run(self) -> Cost:
        project = self._new_place()
        return total(
            keepsight(self.root, "init", project),
            keepsight(project, "add", "photos", self.folder),
            keepsight(project, "use", "classifier", "--downstream", "photos", "--backbone", self.backbone),
            keepsight(project, "run"),
        )

    def predict(self) -> Cost:
        return keepsight(self.project, "predict", self.folder)

    def predict_one(self) -> Cost:
        return keepsight(self.project, "predict", self.photos[0])

    def status(self) -> Cost:
        return keepsight(self.project, "status")

    def idle_run(self) -> Cost:
        return keepsight(self.project, "run")

    def use(self) -> Cost:
        return self._using("--seed", str(next(self._numbers)))

    def use_new_binding(self) -> Cost:
        """A method with settings that this project has not had must be built to check them."""
        return self._using("--bind", f"capacity = {4000 + next(self._numbers)}")

    def _using(self, *options: str) -> Cost:
        """The params are put back, so that the project stays up to date."""
        before = (self.project / "params.yaml").read_bytes()
        cost = keepsight(self.project, "use", *options)
        (self.project / "params.yaml").write_bytes(before)
        return cost

    def _new_place(self) -> Path:
        return self.root / f"project-{next(self._numbers)}"


def rows_of(sides: Sides) -> dict[str, tuple[Callable[[], Cost], Callable[[], Cost]]]:
    """Ours, and the plain side."""
    return {
        "init_teach": (sides.init_teach, sides.plain_fit),
        "init_add_use_run": (sides.init_add_use_run, sides.plain_fit),
        "classifier_fit": (sides.classifier_fit, sides.plain_fit),
        "predict": (sides.predict, sides.plain_scoring),
        "predict_one": (sides.predict_one, sides.plain_scoring_of_one),
        "status": (sides.status, sides.import_open_clip),
        "idle_run": (sides.idle_run, sides.import_open_clip),
        "use": (sides.use, sides.import_open_clip),
        "use_new_binding": (sides.use_new_binding, sides.import_open_clip),
    }


def measure(sides: Sides, wanted: list[str], repeats: int) -> dict[str, object]:
    rows = {name: pair for name, pair in rows_of(sides).items() if not wanted or name in wanted}
    sides.plain_fit()  # these two bring both sides' files into the system's cache, and make the models that answer
    sides.init_teach()
    costs: dict[Callable[[], Cost], list[Cost]] = {side: [] for pair in rows.values() for side in pair}
    for _ in range(repeats):
        for side, own in costs.items():
            own.append(side())
    found = {}
    for name, pair in rows.items():
        ours, plain = (summary(costs[side]) for side in pair)
        ratios = [first.seconds / second.seconds for first, second in zip(*map(costs.get, pair), strict=True)]
        share = round(statistics.median(ratios), 2)
        found[name] = {"share_of_plain": share, "keepsight": ours, "plain": plain}
    precision = load(sides.project / "params.yaml").precision
    return {"backbone": sides.backbone, "precision": precision, "cores": cores(), "repeats": repeats, "rows": found}


def summary(costs: list[Cost]) -> dict[str, object]:
    return {
        "seconds": round(statistics.median(cost.seconds for cost in costs), 2),
        "each_seconds": [round(cost.seconds, 2) for cost in costs],
        "processor_seconds": round(statistics.median(cost.processor_seconds for cost in costs), 2),
        "peak_megabytes": round(max(cost.peak_megabytes for cost in costs)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--backbone", default="clip-vit-b32-dinov2-s")
    parser.add_argument("--only", action="append", default=[], metavar="ROW")
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Sides(Path(folder), options.backbone), options.only, options.repeats), indent=1))


if __name__ == "__main__":
    main()
