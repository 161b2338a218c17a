"""What the pipeline asks of a scenario.

An implementation imports a module only in the method that needs it. A stage without a model then never waits for torch,
and an edit to a report never retrains: a stage depends only on the imports of the methods that it calls.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from keepsight.artifacts.details import Details, Summary
    from keepsight.artifacts.facts import Facts
    from keepsight.artifacts.layout import Layout
    from keepsight.artifacts.plan_files import Plan
    from keepsight.artifacts.predictions import Evaluation
    from keepsight.artifacts.shards import Shards
    from keepsight.artifacts.store import Card, Kind
    from keepsight.backbones.backbone import Backbone
    from keepsight.backbones.generative.responding import Item
    from keepsight.data.sampling import Selection
    from keepsight.distributed.memory import Memory
    from keepsight.learning.inputs import Query, Task
    from keepsight.learning.method import Learner
    from keepsight.params import Params
    from keepsight.report.content import Report
    from keepsight.scenarios.parts.findings import Findings


class Scenario(Protocol):
    learns: tuple[Kind, ...]  # the kinds of data that it can learn
    upstream: tuple[Kind, ...]  # and those that can measure zero-shot skill
    default_method: str
    generates: bool  # whether its backbone writes text

    def backbone(self, folder: Path, image_size: int | None, precision: str, memory: Memory) -> Backbone:
        """The pretrained model, as this scenario runs it."""

    def check(self, layout: Layout, params: Params, cards: Mapping[str, Card]) -> Facts:
        """Refuse, before any long work, what could not be trained or scored."""

    def encode(self, backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> None:
        """Store the frozen model's features of the chosen images."""

    def baseline(self, backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> None:
        """As `encode`, and store what the frozen model answers."""

    def plan(self, layout: Layout, params: Params) -> None:
        """Write the plan of every task."""

    def task(self, layout: Layout, plan: Plan, method: Learner[Any]) -> Task | Sequence[Item]:
        """What `method.learn` is given for the plan's last task."""

    def evaluate(self, layout: Layout, plan: Plan, method: Learner[Any]) -> None:
        """Store the method's answers after the plan's last task."""

    def measure(self, layout: Layout, plan: Plan, evaluations: Sequence[Evaluation]) -> Findings:
        """Work out the scores."""

    def report(self, layout: Layout, plan: Plan, summary: Summary, details: Details) -> Report:
        """Choose what the report shows."""

    def answer(self, method: Learner[Any], query: Query) -> list[dict[str, Any]]:
        """What `predict` says about each image."""
