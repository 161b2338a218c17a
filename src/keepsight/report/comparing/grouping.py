"""Which runs are repeats of each other, and which may be ranked together."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keepsight.artifacts.details import Details, Stamp, Summary
from keepsight.errors import brief
from keepsight.metrics.arrays import Array
from keepsight.report.comparing import scores

T = TypeVar("T")
SHOTS = "training images a class"
DRAWS = "draws of the training images"
ORDERS = "class orders"
SCORED = "scored images"
# Where one of these differs, it explains the other difference.
_CAUSES = {
    DRAWS: [SHOTS],
    ORDERS: ["downstream sets", "learned classes", "sizes of the tasks"],
    SCORED: ["downstream sets", "learned classes", "scored images a class", "scored split"],
    "learned classes": ["downstream sets"],
    "sizes of the tasks": ["downstream sets", "learned classes"],
}
_STAMPED = {
    "scenario": "scenario",
    "weights": "backbone weights",
    "image_size": "image size",
    "precision": "precision",
    "preparation": "preparation of images",
    "value_range": "range of values",
    "shots": SHOTS,
    "test_shots": "scored images a class",
    "upstream_budget": "upstream budget",
    "scored_on": "scored split",
    "distance": "SCR's distance",
    "beta": "SCR's beta",
    "decoding": "decoding",
    "unlabelled": "unlabelled photos",
}


@dataclass(frozen=True)
class Run:
    name: str
    summary: Summary
    details: Details
    pipeline: dict[str, str] = field(default_factory=dict)  # by stage, its code's hash; empty where that is not known
    bindings: list[str] | None = None  # as its params had them; None where that is not known
    seconds: float | None = None  # of training alone
    costs: dict[str, float | None] = field(default_factory=dict)  # the times and memory that were measured
    machine: str = ""  # where they were measured, if a study did that
    jobs: int = 1  # how many shared that machine
    # Only a study knows these.
    label: str = ""  # the name of its row
    preset: str = ""
    searched: list[str] = field(default_factory=list)  # the settings that a search chose
    search: str = ""  # what that search found, in words

    @property
    def stamp(self) -> Stamp:
        return self.details.stamp

    @property
    def fingerprint(self) -> str:
        """The same in every revision that holds this run."""
        return _digest([self.stamp.stored(), self.summary], 16)

    @property
    def learned(self) -> list[str]:
        return [name for name, dataset in self.stamp.datasets.items() if dataset.role == "downstream"]

    @property
    def common_prompt(self) -> str | None:
        """The template that the protocol gives all methods, if it has one."""
        prompts = self.stamp.protocol.prompts if self.stamp.protocol else None
        return prompts if isinstance(prompts, str) and "{}" in prompts else None

    @cached_property
    def numbers(self) -> dict[str, float]:
        return scores.numbers(self.summary, self.details)

    def score(self, key: str) -> float | None:
        return self.numbers.get(key)

    @property
    def curve(self) -> list[float | None]:
        """The main score after each task, or None where that task was not scored."""
        own = self.details.own
        if "curve" in own:  # it starts with the frozen model
            return list(own["curve"][1:])
        if "matrices" in own:
            return [float(np.mean(row)) for row in own["matrices"][own["main"]][1:]]
        if "accuracy" in own:
            return list(own["accuracy"])
        return [row[scores.main_score(self.summary).removeprefix("last_")] for row in own["by_task"]]


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample's, over runs. None if they are all the same.


@dataclass(frozen=True)
class Variant:
    """One method with one set of settings, over seeds, class orders and draws of the training images."""

    label: str
    runs: list[Run]

    @property
    def method(self) -> str:
        return self.runs[0].stamp.method

    @property
    def names(self) -> list[str]:
        """All that a user may call it."""
        return [self.label, self.method, *(run.name for run in self.runs)]

    def mean(self, value: Callable[[Run], Any]) -> Array | None:
        """Every class order and draw counts the same, however many seeds it has. None if a run lacks the value."""
        values = [value(run) for run in self.runs]
        if any(found is None for found in values):
            return None
        lessons = [(order_of(run), run.stamp.shots_seed) for run in self.runs]
        repeats = Counter(lessons)
        return np.asarray(np.average(values, axis=0, weights=[1 / repeats[lesson] for lesson in lessons]))

    def spread(self, key: str) -> Spread | None:
        mean = self.mean(lambda run: run.score(key))
        if mean is None:
            return None
        values = [run.numbers[key] for run in self.runs]
        return Spread(float(mean), float(np.std(values, ddof=1)) if scores.varies(values) else None)

    def resampled(self, key: str) -> Array | None:
        """[R]: the score in resamples of the scored images. Only some scores have them."""
        name = "score" if key == scores.main_score(self.runs[0].summary) else key
        return self.mean(lambda run: run.details.resampled.get(name))


@dataclass(frozen=True)
class Block:
    """Variants that ran under the same conditions."""

    conditions: dict[str, Any]
    variants: list[Variant]

    @property
    def run(self) -> Run:
        """Any of its runs, for what they all share."""
        return self.variants[0].runs[0]

    @property
    def runs(self) -> list[Run]:
        return [run for variant in self.variants for run in variant.runs]

    @property
    def shares_a_draw(self) -> bool:
        """Whether the training images are a sample, and the same one in all runs."""
        return self.run.stamp.shots_seed is not None and len(self.conditions[DRAWS]) == 1

    def has(self, key: str) -> bool:
        return any(variant.spread(key) for variant in self.variants)


def blocks(runs: Sequence[Run]) -> list[Block]:
    """The largest first. A run that stands in several revisions counts once."""
    distinct = list(map(_merged, grouped(runs, lambda run: [run.fingerprint, run.label])))
    alike = grouped(
        distinct, lambda run: [conditions_of(run), run.stamp.method, run.stamp.config, run.stamp.code, run.label]
    )
    repeats = [group for candidates in alike for group in _repeats(candidates)]

    def conditions(group: list[Run]) -> dict[str, Any]:
        orders, draws = {order_of(run) for run in group}, {str(run.stamp.shots_seed) for run in group}
        return conditions_of(group[0]) | {ORDERS: sorted(orders), DRAWS: sorted(draws)}

    found = [
        Block(conditions(groups[0]), list(map(Variant, labels_of([group[0] for group in groups]), groups)))
        for groups in grouped(repeats, conditions)
    ]
    return sorted(found, key=lambda block: -len(block.variants))


def conditions_of(run: Run) -> dict[str, Any]:
    stamp = run.stamp
    found = {name: getattr(stamp, key) for key, name in _STAMPED.items()} | {"tokenizer": run.summary.get("tokenizer")}
    if stamp.scenario == "multi_label":
        found["tagging"] = "own" if "last_f1" in run.summary else "paper"
    found["edits"] = stamp.edits or "none"
    draws_scored_images = stamp.test_shots or stamp.upstream_budget or stamp.scored_on == "validation"
    found["sample seed"] = stamp.sample_seed if draws_scored_images else "none"
    found[SCORED] = run.details.own["test_images"]
    found["common prompt"] = run.common_prompt or "none"
    found["learned classes"] = sorted(name for names in stamp.tasks for name in names)
    found["sizes of the tasks"] = list(map(len, stamp.tasks))
    found["downstream sets"] = run.learned  # another sequence of datasets is another protocol
    found["upstream sets"] = sorted(stamp.datasets.keys() - set(run.learned))
    for name, dataset in stamp.datasets.items():
        found[f"prompts of {name}"] = dataset.templates
        found[f"data of {name}"] = [dataset.scored_digest, dataset.train_digest]
    return found


def order_of(run: Run) -> str:
    return json.dumps(run.stamp.tasks)


def repeat_of(run: Run) -> tuple[int, str, int | None]:
    return run.stamp.seed, order_of(run), run.stamp.shots_seed


def differences(block: Block, first: Block) -> list[str]:
    """In words, with both values where they are short."""
    found = []
    for name, value in block.conditions.items():
        other = first.conditions.get(name, value)  # a dataset that only one has is named among the sets
        reworded = name.startswith("data of ") and f"prompts of {name[8:]}" in found  # prompts are part of its digest
        follows = any(block.conditions[cause] != first.conditions[cause] for cause in _CAUSES.get(name, ()))
        if value == other or reworded or follows:
            continue
        if name in (ORDERS, DRAWS):
            found.append(f"{name} ({len(value)} against {len(other)}, with {len({*value} & {*other})} in common)")
        elif name.endswith(" sets"):
            found.append(f"{name} ({brief(value, 4) or 'none'} against {brief(other, 4) or 'none'})")
        elif isinstance(value, list | dict) or name == "backbone weights":
            found.append(name)
        else:
            found.append(f"{name} ({'all' if value is None else value} against {'all' if other is None else other})")
    return found


def edited_stages(runs: Sequence[Run]) -> list[str]:
    """The stages whose code is known to differ among runs of one scenario."""
    versions = {(run.stamp.scenario, stage, code) for run in runs for stage, code in run.pipeline.items()}
    counts = Counter((scenario, stage) for scenario, stage, _ in versions)
    return sorted({stage for (_, stage), count in counts.items() if count > 1})


def settings_of(run: Run) -> dict[str, str]:
    """Each value with its macros filled in. A setting goes by its short name, unless two classes have that."""
    text = re.sub(r"\\?\n +", " ", run.stamp.config)  # gin breaks long values
    written = {name: value.strip() for name, value in re.findall(r"^([\w./]+) = (.*)$", text, re.MULTILINE)}

    def filled(value: str) -> str:
        """A percent sign within quotes is text."""
        pattern = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%([\w./]+)"""
        return re.sub(pattern, lambda found: filled(written[found[1]]) if found[1] in written else found[0], value)

    short = {name: name.rpartition(".")[2] for name in written if "." in name}
    uses = Counter(short.values())
    return {word if uses[word] == 1 else name: filled(written[name]) for name, word in short.items()}


def _merged(same: Sequence[Run]) -> Run:
    """One run from its copies. Where newer code gave the same result, it counts as a run of that code."""
    pipeline = next((run.pipeline for run in reversed(same) if run.pipeline), {})
    fullest = max(same, key=lambda run: (bool(run.machine), run.seconds is not None, run.bindings is not None))
    return replace(fullest, name=same[0].name, pipeline=pipeline)


def _repeats(alike: Sequence[Run]) -> list[list[Run]]:
    """Split runs of one method and settings into those that differ only in their seed, order and draw."""
    is_mixed = len({_digest(run.pipeline) for run in alike if run.pipeline}) > 1
    found = []
    for group in grouped(alike, lambda run: is_mixed and run.pipeline):
        # Two results for one seed show that something else differs, and nothing tells which of them the rest go with.
        is_sound = len({repeat_of(run) for run in group}) == len(group)
        found += [group] if is_sound else [[run] for run in group]
    return found


def labels_of(runs: Sequence[Run]) -> list[str]:
    """For one run of each variant: the method, and as much as it takes to tell the variants apart."""
    settings = list(map(settings_of, runs))
    by_method: dict[str, list[dict[str, str]]] = {}
    for run, own in zip(runs, settings, strict=True):
        by_method.setdefault(run.stamp.method, []).append(own)
    labels = []
    for run, own in zip(runs, settings, strict=True):
        rivals = by_method[run.stamp.method]
        parts = [run.stamp.method]
        for name, value in own.items():
            if any(theirs.get(name) != value for theirs in rivals):
                parts.append(f"{name} = {value}")
        labels.append(run.label or "; ".join(parts))
    codes = [f"code {_digest([run.stamp.code, run.pipeline])}" for run in runs]
    for marks in (codes, [f"run {run.name}" for run in runs], [run.fingerprint for run in runs]):
        pairs = list(zip(labels, marks, strict=True))
        label_counts = Counter(labels)
        for place, (label, mark) in enumerate(pairs):
            if pairs.count((label, mark)) < label_counts[label]:  # the mark tells some of these runs apart
                labels[place] = f"{label}; {mark}"
    return labels


def _digest(content: object, length: int = 7) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def grouped(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(json.dumps(key(item), sort_keys=True), []).append(item)
    return list(groups.values())
