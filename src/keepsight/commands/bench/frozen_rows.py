"""The measurements of the frozen towers: encoding, zero-shot scoring, and AREA on cached features."""

from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.features import Features
from keepsight.artifacts.shards import Shards
from keepsight.backbones.kernels import Matrix
from keepsight.commands.bench.plain import PlainClip
from keepsight.commands.bench.timing import Row, difference, speedup, timed
from keepsight.commands.bench.workload import GFLOP_AN_IMAGE, TEMPLATES, Dataset, Workload
from keepsight.data.sampling import Selection, scored_images
from keepsight.distributed.device import device
from keepsight.features.store import MemoryStore
from keepsight.learning import configuration
from keepsight.learning.inputs import fill
from keepsight.methods.area import descriptions
from keepsight.methods.area.method import VIEWS
from keepsight.scenarios.parts import encoding


def encode_of_limit(load: Workload) -> Row:
    data = load.dataset("encoded", 2, 0, load.sizes.scored)
    limit = _matrix_rate(load)
    seconds, ours = _encoded(load, data, load.precision, passes=3)
    limit = max(limit, _matrix_rate(load))
    clip = PlainClip(load.plain_name, load.precision)
    clip.features(data.test[:2])
    plain_seconds, plain = timed(lambda: clip.features(data.test))
    rate = len(data.test) / seconds
    details = {
        "images_per_second": rate,
        "plain_images_per_second": len(data.test) / plain_seconds,
        "matrix_gflop_per_second": limit,
        "difference": difference(ours, plain, load.precision, "image features"),
    }
    return Row(rate * GFLOP_AN_IMAGE / limit, f"{len(data.test)} JPEG files, from shards; the best of 3", details)


def int8_speedup(load: Workload) -> Row:
    data = load.dataset("rounded", 2, 0, load.sizes.scored // 2)
    (exact_seconds, exact), (seconds, rounded) = (_encoded(load, data, one, passes=2) for one in ("float32", "int8"))
    details = {
        "images_per_second": len(data.test) / seconds,
        "float32_images_per_second": len(data.test) / exact_seconds,
        "difference": difference(rounded, exact, "int8", "image features"),
    }
    return Row(exact_seconds / seconds, f"{len(data.test)} JPEG files, against our own float32; the best of 2", details)


class ZeroShot:
    """Scoring one set as a whole command, on both sides. Each gives its seconds, and the cosines [images, classes]."""

    def __init__(self, load: Workload) -> None:
        self._load = load
        self.data = load.dataset("scored", load.sizes.classes, 0, load.sizes.scored, TEMPLATES)
        self._unused = load.dataset("unused", 2, 1, 2)  # a run names a dataset to learn, though this one stops before

    def ours(self, precision: str) -> tuple[float, Tensor, dict[str, float]]:
        """Also the seconds of each stage."""
        values = {"upstream": [self.data.name], "precision": precision}
        seconds, layout = self._load.whole_run("zero-shot", self._unused, 1, "zero_shot", **values)
        found = Features.load(layout.zero_shot(self.data.name))
        cosines = normalize(torch.from_numpy(found.images)) @ torch.from_numpy(found.texts).T
        return seconds, cosines[found.ids.argsort()], self._load.stage_seconds(layout)

    def theirs(self, precision: str) -> tuple[float, Tensor]:
        data = self.data
        return self._load.plain_run("zero_shot", precision, test=data.test, classes=data.classes, templates=TEMPLATES)


def zero_shot_speedup(load: Workload) -> Row:
    if not find_spec("clip_benchmark"):
        return Row(None, "clip_benchmark is not installed", {})
    work = ZeroShot(load)
    seconds, cosines, stages = work.ours(load.precision)

    def plain(precision: str) -> tuple[float, float]:
        spent, theirs = work.theirs(precision)
        return spent, difference(cosines, theirs, load.precision, "zero-shot scores")

    workload = f"{len(work.data.classes)} classes, {len(TEMPLATES)} templates, {len(cosines)} images"
    return speedup(load.precision, seconds, plain, workload, load.also_float32, stages=stages)


def frozen_sequence_speedup(load: Workload) -> Row:
    tasks = load.sizes.frozen_tasks
    data = load.dataset("anchored", 2 * tasks, load.sizes.shots, 2 * tasks)
    seconds, layout = load.whole_run("area", data, tasks)
    method: Any = configuration.build(Checkpoint.load(layout.checkpoint(0)).config)
    ours = normalize(torch.from_numpy(Features.load(layout.zero_shot(data.name)).images))
    # A step encodes the seen classes, and the clean, occluded and described texts of the task's own.
    wordings = [descriptions.CLEAN, descriptions.OCCLUDED[0], *descriptions.TEMPLATES[:VIEWS]]
    prompts = [
        [*chain(*fill([method.prompt_template], data.classes[:last]), *fill(wordings, data.classes[last - 2 : last]))]
        for last in range(2, 2 * tasks + 1, 2)
    ]
    loop = {"epochs": method.epochs, "batch_size": method.batch_size, "views": len(method.views().views)}

    def plain(precision: str) -> tuple[float, float]:
        spent, features = load.plain_run("area", precision, train=data.train, test=data.test, prompts=prompts, **loop)
        return spent, difference(ours, features, load.precision, "the cached features")

    workload = f"{tasks} tasks, {len(data.train)} training images, {method.epochs} epochs"
    return speedup(load.precision, seconds, plain, workload, load.also_float32, stages=load.stage_seconds(layout))


def _encoded(load: Workload, data: Dataset, precision: str, passes: int) -> tuple[float, Tensor]:
    """The seconds of the quickest pass with a loaded model, and the unit features."""
    shards = Shards(load.layout.shards(data.name))
    everything = scored_images(shards, None, None, "test", 0)
    backbone = load.backbone(precision)

    def encode(chosen: Selection) -> Features:
        empty = MemoryStore(len(chosen.ids))  # a new one, so that every pass encodes every image
        return encoding.features(backbone, empty, shards, chosen, load.layout.zero_shot(data.name))

    encode(Selection("test", everything.ids[:2]))
    seconds, found = min((timed(partial(encode, everything)) for _ in range(passes)), key=lambda one: one[0])
    return seconds, normalize(torch.from_numpy(found.images))


def _matrix_rate(load: Workload) -> float:
    """GFLOP/s of the two products in a ViT-B's feed-forward branch: the best try of either, by either kernel."""
    rows, dtype, best = load.sizes.matrix_rows, getattr(torch, load.precision), 0.0
    for inner, outer in ((768, 3072), (3072, 768)):
        x, weight = (torch.randn(count, inner, device=device(), dtype=dtype) for count in (rows, outer))
        for product in (partial(linear, weight=weight), Matrix(partial(tuple, (weight, None)), dtype)):  # type: ignore[arg-type]
            seconds = min(timed(partial(product, x))[0] for _ in range(8))
            best = max(best, 2 * rows * inner * outer / seconds / 1e9)
    return best
