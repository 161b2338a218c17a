"""Which runs are repeats of each other, and which may be ranked together."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np

from keepsight.artifacts.details import Details, Stamp, Summary
from keepsight.errors import brief
from keepsight.metrics.arrays import Array

T = TypeVar("T")
_STAMPED = {
    "scenario": "scenario",
    "weights": "backbone weights",
    "image_size": "image size",
    "precision": "precision",
    "shots": "training images a class",
    "test_shots": "scored images a class",
    "upstream_budget": "upstream budget",
    "sample_seed": "sample seed",
    "scored_on": "scored split",
    "distance": "SCR's distance",
    "beta": "SCR's beta",
    "decoding": "decoding",
}


@dataclass(frozen=True)
class Run:
    name: str
    summary: Summary
    details: Details

    @property
    def stamp(self) -> Stamp:
        return self.details.stamp


@dataclass(frozen=True)
class Variant:
    """One method with one set of settings, over seeds and class orders."""

    label: str
    runs: list[Run]

    def mean(self, value: Callable[[Run], Any]) -> Array | None:
        """Every class order counts the same, however many seeds it has. None if a run lacks the value."""
        values = [value(run) for run in self.runs]
        if any(one is None for one in values):
            return None
        repeats = Counter(map(order_of, self.runs))
        return np.asarray(np.average(values, axis=0, weights=[1 / repeats[order_of(run)] for run in self.runs]))


@dataclass(frozen=True)
class Block:
    """Variants that ran under the same conditions."""

    conditions: dict[str, Any]
    variants: list[Variant]


def blocks(runs: Sequence[Run]) -> list[Block]:
    """The largest first. A run that stands in several revisions counts once."""
    distinct = [same[0] for same in _grouped(runs, lambda run: [run.stamp.stored(), run.summary])]
    repeats = _grouped(distinct, lambda run: [conditions_of(run), run.stamp.method, run.stamp.config, run.stamp.code])

    def conditions(group: list[Run]) -> dict[str, Any]:
        return conditions_of(group[0]) | {"class orders": sorted({order_of(run) for run in group})}

    found = [
        Block(conditions(groups[0]), [Variant(_label(group[0], [one[0] for one in groups]), group) for group in groups])
        for groups in _grouped(repeats, conditions)
    ]
    return sorted(found, key=lambda block: -len(block.variants))


def conditions_of(run: Run) -> dict[str, Any]:
    stamp = run.stamp
    found = {name: getattr(stamp, key) for key, name in _STAMPED.items()} | {"tokenizer": run.summary.get("tokenizer")}
    found["edits"] = stamp.edits or "none"
    for role in ("downstream", "upstream"):
        found[f"{role} sets"] = sorted(name for name, one in stamp.datasets.items() if one.role == role)
    for name, one in stamp.datasets.items():
        found[f"prompts of {name}"] = one.templates
        found[f"data of {name}"] = [one.scored_digest, one.train_digest]
    return found


def order_of(run: Run) -> str:
    return json.dumps(run.stamp.tasks)


def differences(block: Block, first: Block) -> list[str]:
    """In words, with both values where they are short."""
    found = []
    for name, value in block.conditions.items():
        other = first.conditions.get(name, value)  # a dataset that only one has is named among the sets
        reworded = name.startswith("data of ") and f"prompts of {name[8:]}" in found  # prompts are part of its digest
        if value == other or reworded:
            continue
        if name == "class orders":
            found.append(f"class orders ({len(value)} against {len(other)}, with {len({*value} & {*other})} in common)")
        elif name.endswith(" sets"):
            found.append(f"{name} ({brief(value, 4) or 'none'} against {brief(other, 4) or 'none'})")
        elif isinstance(value, list | dict) or name == "backbone weights":
            found.append(name)
        else:
            found.append(f"{name} ({'all' if value is None else value} against {'all' if other is None else other})")
    return found


def _label(run: Run, others: Sequence[Run]) -> str:
    """The method, and what sets this variant of it apart from the others."""
    siblings = [other for other in others if other.stamp.method == run.stamp.method]
    own, theirs = _settings(run), [_settings(other) for other in siblings]
    parts = [f"{name} = {value}" for name, value in own.items() if any(other.get(name) != value for other in theirs)]
    if theirs.count(own) > 1:
        parts.append("code " + sha256(json.dumps(run.stamp.code).encode()).hexdigest()[:7])
    return "; ".join([run.stamp.method, *parts])


def _settings(run: Run) -> dict[str, str]:
    text = re.sub(r"\\?\n +", " ", run.stamp.config)  # gin breaks long values
    return {name: value.strip() for name, value in re.findall(r"^[\w./]+\.(\w+) = (.*)$", text, re.MULTILINE)}


def _grouped(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(json.dumps(key(item), sort_keys=True), []).append(item)
    return list(groups.values())
