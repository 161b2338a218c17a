"""results/details.json: the figures behind the summary, and what the run rests on."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from keepsight.artifacts.storage import Format
from keepsight.params import Scenario
from keepsight.pictures.rendering import Kind

DETAILS = Format("keepsight-details", 2, compact=True)  # version 1 records no protocol
FILE = "details.json"

Summary = dict[str, Any]  # results/summary.json, whose keys depend on the scenario


@dataclass(frozen=True)
class DatasetStamp:
    role: Literal["downstream", "upstream"]
    origin: str
    scored_digest: str
    train_digest: str | None
    templates: list[str]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """What was learned and scored, as it really was. A seed that had nothing to draw is None."""

    classes: int  # of the downstream set, that are learned
    novel: list[str]  # its other classes, in the order of their labels
    classes_order: str | None  # the order whose start is learned, or `listed`. None if all classes are.
    classes_seed: int | None
    base: int  # the classes of the first task, or 0 for equal tasks
    order: str  # label, shuffled, pcg64, python or listed
    order_seed: int | None
    appending: str | None  # None if no dataset is appended
    shots_seed: int | None  # what drew the training images
    seed_matters: bool  # whether training drew any random number
    prompts: str | list[str]  # the param, which holds for all methods
    prompt_template: str | None  # what this method and its frozen model got. None stands for each dataset's prompts.
    tuning: str | None
    training_images: int
    scored_images: int  # of the learned classes
    scored_shots: int | None  # the most of them a class, within the budget for validation
    score_after: str


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """What a result rests on. Most fields are the params of the same name."""

    method: str
    backbone: str
    weights: str  # their digest
    scenario: Scenario = "class_incremental"
    image_size: int
    precision: str
    preparation: Kind = "crop"
    value_range: list[float] | None = None  # as the params give it, or as the first deep images fixed it
    shots: int | None
    test_shots: int | None
    upstream_budget: int | None
    sample_seed: int
    scored_on: str
    seed: int
    decoding: dict[str, Any] | None = None  # for a backbone that writes text
    edits: str = ""  # a digest of the run's edits, if it has any
    unlabelled: str = ""  # a digest of the photos without labels that it learned from, if any
    datasets: dict[str, DatasetStamp]
    tasks: list[list[str]]  # each task's classes
    config: str  # the method's settings, as gin text
    code: dict[str, str]  # the digests of its modules and files
    distance: str
    beta: float
    # Releases up to 0.4.0 recorded neither of these.
    protocol: Protocol | None = None
    settings: dict[str, str] | None = None  # every setting of the method, as gin writes its value

    @property
    def shots_seed(self) -> int | None:
        """What drew the training images, in a result of any release. None if all of them were taken."""
        if self.protocol:
            return self.protocol.shots_seed
        return None if self.shots is None else self.sample_seed

    def stored(self) -> dict[str, Any]:
        """Without the keys that say nothing, so that a run of an earlier release keeps its fingerprint."""
        silent = {"edits": "", "preparation": "crop"} | dict.fromkeys(
            ["decoding", "value_range", "protocol", "settings"]
        )
        return {key: value for key, value in asdict(self).items() if key not in silent or value != silent[key]}


@dataclass(frozen=True)
class UpstreamScores:
    classes: int
    images: int
    frozen: float  # accuracy before any task
    by_task: list[float]


@dataclass(frozen=True)
class Cost:
    """Counts, which are the same on every machine. A pass is one image or prompt through a tower."""

    training_steps: int
    training_image_passes: int
    training_text_passes: int
    evaluation_image_passes: int
    evaluation_text_passes: int
    trainable_parameters: int
    stored_bytes: int
    # Releases up to 0.4.0 counted neither of these.
    added_parameters: int | None = None  # the floating-point numbers that it keeps beside the backbone's weights
    frozen_image_passes: int | None = None  # of its training images and their views, whether or not they were cached

    def stored(self) -> dict[str, int]:
        return {key: count for key, count in asdict(self).items() if count is not None}


@dataclass(frozen=True)
class Details:
    own: dict[str, Any]  # the scenario's own figures, which the file has at its top level
    upstream: dict[str, UpstreamScores]
    similarity_matrix: list[list[float]]  # [tasks, upstream sets]
    cost: Cost
    stamp: Stamp
    resampled: dict[str, list[float]]  # "score" and "scr", in resamples that runs on the same images share

    def save(self, results: Path) -> None:
        content = asdict(self) | {"stamp": self.stamp.stored()}
        DETAILS.write(results / FILE, content.pop("own") | content)

    @classmethod
    def load(cls, results: Path) -> "Details":
        return cls._of(DETAILS.read(results / FILE))

    @classmethod
    def parse(cls, content: Any, name: str) -> "Details":
        """From the file's JSON. `name` stands for it in a message."""
        return cls._of(DETAILS.checked(content, name))

    @classmethod
    def _of(cls, content: dict[str, Any]) -> "Details":
        stamp = content.pop("stamp")
        stamp["datasets"] = {name: DatasetStamp(**one) for name, one in stamp["datasets"].items()}
        if stamp.get("protocol"):
            stamp["protocol"] = Protocol(**stamp["protocol"])
        upstream = {name: UpstreamScores(**one) for name, one in content.pop("upstream").items()}
        similarity, cost = content.pop("similarity_matrix"), Cost(**content.pop("cost"))
        return cls(content, upstream, similarity, cost, Stamp(**stamp), content.pop("resampled", {}))
