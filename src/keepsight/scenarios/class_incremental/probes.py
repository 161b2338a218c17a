"""Looks inside a model, for methods that offer them: attention on a few fixed images per task, and router use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keepsight.artifacts.storage import read_arrays, read_json, write_arrays
from keepsight.metrics.arrays import Array

IMAGES_PER_TASK = 8
FILE = "attention.safetensors"
ROUTERS_FILE = "routers.json"


@dataclass(frozen=True)
class Probes:
    tasks: Array  # [M], counted from 0
    maps: Array  # [M, layers, patches]
    pixels: Array  # uint8 [m, 3, H, W]: the first task's images, for the picture

    def save(self, evaluation: Path) -> None:
        write_arrays(evaluation / FILE, vars(self))


def load_all(evaluations: Sequence[Path]) -> list[Probes]:
    """Empty for a method that gives no maps."""
    return [Probes(**read_arrays(folder / FILE)) for folder in evaluations if (folder / FILE).is_file()]


def choose(tasks: Array) -> Array:
    """Positions spread evenly over each task's images. A task's choice stays the same after later tasks."""
    groups = [np.flatnonzero(tasks == task) for task in np.unique(tasks)]
    spots = [np.linspace(0, len(group) - 1, min(IMAGES_PER_TASK, len(group))).astype(int) for group in groups]
    return np.concatenate([group[chosen] for group, chosen in zip(groups, spots, strict=True)])


def before_and_after(by_task: Sequence[Probes]) -> tuple[Array, Array]:
    """The maps of every task but the last: just after it was learned, and at the end."""
    *earlier, last = by_task
    before = [probes.maps[probes.tasks == task] for task, probes in enumerate(earlier)]
    return np.concatenate(before), last.maps[last.tasks < len(earlier)]


def load_router_use(evaluation: Path) -> Any:
    """`experts` and, per group of images, their `shares` [blocks, experts]. None for a method without routers."""
    return read_json(evaluation / ROUTERS_FILE) if (evaluation / ROUTERS_FILE).is_file() else None
