"""The measurements of the frozen towers: encoding, zero-shot scoring, and AREA on cached features."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.features import Features
from keepsight.artifacts.shards import Shards
from keepsight.backbones.backbone import Backbone
from keepsight.commands.bench.plain import PlainClip
from keepsight.commands.bench.timing import TIMED_STEPS, Row, difference, speedup, timed
from keepsight.commands.bench.workload import GFLOP_AN_IMAGE, TEMPLATES, Workload
from keepsight.data.sampling import Selection, scored_images
from keepsight.distributed.device import device
from keepsight.learning import configuration
from keepsight.learning.inputs import fill
from keepsight.methods.area import descriptions
from keepsight.methods.area.method import VIEWS
from keepsight.scenarios.parts import encoding


def encode_of_limit(load: Workload) -> Row:
    data, backbone = load.dataset("encoded", 2, 0, load.sizes.scored), load.backbone()
    shards = Shards(load.layout.shards(data.name))
    everything = scored_images(shards, None, None, "test", 0)
    encode = partial(encoding.features, backbone, shards, out=load.layout.zero_shot(data.name))
    encode(Selection("test", everything.ids[: backbone.batch_size]))  # loads the model
    limit = _matrix_rate(load)
    seconds, ours = timed(lambda: encode(everything))
    limit = max(limit, _matrix_rate(load))
    clip = PlainClip(load.plain_name, load.precision)
    clip.features(data.test[:2])
    plain_seconds, plain = timed(lambda: clip.features(data.test))
    rate = len(data.test) / seconds
    details = {
        "images_per_second": rate,
        "plain_images_per_second": len(data.test) / plain_seconds,
        "matrix_gflop_per_second": limit,
        "difference": difference(normalize(torch.from_numpy(ours.images)), plain, load.precision, "image features"),
    }
    return Row(rate * GFLOP_AN_IMAGE / limit, f"{len(data.test)} JPEG files, from shards", details)


def zero_shot_speedup(load: Workload) -> Row:
    if not find_spec("clip_benchmark"):
        return Row(None, "clip_benchmark is not installed", {})
    from clip_benchmark.metrics.zeroshot_classification import run_classification, zero_shot_classifier

    data = load.dataset("scored", load.sizes.classes, 0, load.sizes.scored, TEMPLATES)
    shards, backbone, out = Shards(load.layout.shards(data.name)), load.backbone(), load.layout.zero_shot(data.name)
    chosen = scored_images(shards, None, None, "test", 0)
    _warm_up(backbone, shards, chosen)
    seconds, _ = timed(lambda: encoding.zero_shot(backbone, shards, chosen, out))
    ours = Features.load(out)
    cosines = normalize(torch.from_numpy(ours.images)) @ torch.from_numpy(ours.texts).T

    def plain(precision: str) -> tuple[float, float]:
        clip, templates = PlainClip(load.plain_name, precision), [one.replace("{}", "{c}") for one in TEMPLATES]
        clip.scores(data.test[:2], data.classes[:2])
        options = {"device": device().type, "amp": precision == "bfloat16"}
        with clip.autocast():  # which makes clip_benchmark's own autocast choose bfloat16
            texts, weights = timed(
                lambda: zero_shot_classifier(clip.model, clip.tokenizer, data.classes, templates, **options)
            )
            images, (logits, _) = timed(
                lambda: run_classification(clip.model, weights, clip.loader(data.test), **options)
            )
        return texts + images, difference(cosines, logits.float() / 100, load.precision, "zero-shot scores")

    workload = f"{len(data.classes)} classes, {len(TEMPLATES)} templates, {len(data.test)} images"
    return speedup(load.precision, seconds, plain, workload)


def frozen_sequence_speedup(load: Workload) -> Row:
    tasks = 2 * load.sizes.tasks
    data = load.dataset("anchored", 2 * tasks, load.sizes.shots, 2 * tasks)
    seconds, _ = timed(lambda: load.run("area", data, tasks))
    steps = sum(Checkpoint.load(load.layout.checkpoint(task + 1)).training["steps"] for task in range(tasks))
    method: Any = configuration.build(Checkpoint.load(load.layout.checkpoint(0)).config)
    batch = data.train[: min(2 * load.sizes.shots, method.batch_size)]
    ours = normalize(torch.from_numpy(Features.load(load.layout.features(data.name)).images[: len(batch)]))
    # A step in the middle of the run: the seen classes, and the batch's clean, occluded and described texts.
    wordings = [descriptions.CLEAN, descriptions.OCCLUDED[0], *descriptions.TEMPLATES[:VIEWS]]
    groups = (*fill([method.prompt_template], data.classes[: tasks + 1]), *fill(wordings, data.classes[:2]))

    @torch.no_grad()
    def step(clip: PlainClip) -> Tensor:
        """Only its passes through the towers, which leaves the baseline quicker than it would be."""
        pixels, _ = next(clip.batches(batch, len(batch)))
        clip.texts([prompt for group in groups for prompt in group])
        for _ in method.views().views:
            clip.images(pixels.flip(-1))
        return clip.images(pixels)

    def plain(precision: str) -> tuple[float, float]:
        clip = PlainClip(load.plain_name, precision)
        clip.scores(batch[:2], data.classes[:2])
        spent, features = min((timed(lambda: step(clip)) for _ in range(TIMED_STEPS)), key=lambda one: one[0])
        return steps * spent, difference(ours, features, load.precision, "the cached features")

    workload = (
        f"{tasks} tasks, {len(data.train)} training images; "
        f"the baseline is the best of {TIMED_STEPS} timed steps, times {steps}"
    )
    return speedup(load.precision, seconds, plain, workload)


def _matrix_rate(load: Workload) -> float:
    """GFLOP/s of the two products in a ViT-B's feed-forward branch: the best of several tries of either."""
    rows, dtype, best = load.sizes.matrix_rows, getattr(torch, load.precision), 0.0
    for inner, outer in ((768, 3072), (3072, 768)):
        x, weight = (torch.randn(count, inner, device=device(), dtype=dtype) for count in (rows, outer))
        seconds = min(timed(partial(linear, x, weight))[0] for _ in range(8))
        best = max(best, 2 * rows * inner * outer / seconds / 1e9)
    return best


@torch.no_grad()
def _warm_up(backbone: Backbone, shards: Shards, chosen: Selection) -> None:
    backbone.encode_images(shards.blobs(chosen.split, chosen.ids[:2]))
    backbone.encode_prompts(shards.card.classes[:2])
