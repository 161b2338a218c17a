"""What a method learns from: each task's images, with all classes so far."""

from collections.abc import Sequence

from keepsight.artifacts.datasets import Datasets
from keepsight.artifacts.plan_files import Part
from keepsight.artifacts.selected import Selected
from keepsight.backbones.backbone import Backbone
from keepsight.learning.course import Course, single_label
from keepsight.scenarios.class_incremental import inbox
from keepsight.scenarios.parts.reading import Reader


def course(datasets: Datasets, parts: Sequence[Part], backbone: Backbone) -> Course:
    reader, images = Reader(datasets, "training", backbone), Selected.of(datasets, "training", parts)
    unlabelled = inbox.allowed(datasets, parts)
    return single_label(
        classes=reader.classes(parts),
        sizes=[len(part.labels) for part in parts],
        change=parts[-1].change(parts[:-1]),
        labels=images.labels,
        is_new=images.parts == len(parts) - 1,
        examples=lambda chosen: reader.examples(images[chosen]),
        unlabelled=reader.images_of(unlabelled) if unlabelled else None,
    )
