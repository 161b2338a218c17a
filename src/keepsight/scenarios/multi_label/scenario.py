"""Several labels an image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keepsight.scenarios.protocol import Scenario

if TYPE_CHECKING:
    from keepsight.artifacts.details import Details, Summary
    from keepsight.artifacts.facts import Facts
    from keepsight.artifacts.layout import Layout
    from keepsight.artifacts.plan_files import Plan
    from keepsight.artifacts.predictions import Evaluation
    from keepsight.artifacts.shards import Shards
    from keepsight.artifacts.store import Card
    from keepsight.backbones.backbone import Backbone
    from keepsight.data.sampling import Selection
    from keepsight.distributed.memory import Memory
    from keepsight.learning.inputs import Query, Task
    from keepsight.learning.method import Learner
    from keepsight.params import Params
    from keepsight.report.content import Report
    from keepsight.scenarios.parts.findings import Findings


class MultiLabel(Scenario):
    learns = ("multi-label",)
    upstream = ("single-label", "multi-label")
    default_method = "declip"
    generates = False

    def backbone(self, folder: Path, image_size: int | None, precision: str, memory: Memory) -> Backbone:
        """Images are squeezed into the square, since a centre crop would cut labelled objects away."""
        from keepsight.backbones.backbone import Backbone

        return Backbone(folder, image_size, precision, whole_images=True, memory=memory)

    def check(self, layout: Layout, params: Params, cards: Mapping[str, Card]) -> Facts:
        from keepsight.scenarios.multi_label.plan import check

        return check(params, cards)

    def encode(self, backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> None:
        from keepsight.scenarios.parts.encoding import features

        features(backbone, shards, chosen, out)

    def baseline(self, backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> None:
        from keepsight.scenarios.parts.encoding import zero_shot

        zero_shot(backbone, shards, chosen, out)

    def plan(self, layout: Layout, params: Params) -> None:
        from keepsight.scenarios.multi_label.plan import write

        write(layout, params)

    def task(self, layout: Layout, plan: Plan, method: Learner[Any]) -> Task:
        from keepsight.scenarios.multi_label.train import task

        return task(layout, plan, method)

    def evaluate(self, layout: Layout, plan: Plan, method: Learner[Any]) -> None:
        from keepsight.learning.method import MultiLabelMethod
        from keepsight.scenarios.multi_label.evaluate import Subject, evaluate

        assert isinstance(method, MultiLabelMethod)
        subject = Subject(
            method.score, method.presence, method.temperature(), method.keeps_old_scores, method.prompt_template
        )
        evaluate(layout, plan, subject, method.backbone)

    def measure(self, layout: Layout, plan: Plan, evaluations: Sequence[Evaluation]) -> Findings:
        from keepsight.scenarios.multi_label.metrics import measure

        return measure(layout, plan, evaluations)

    def report(self, layout: Layout, plan: Plan, summary: Summary, details: Details) -> Report:
        from keepsight.scenarios.multi_label.report import compose

        return compose(layout, plan, summary, details)

    def answer(self, method: Learner[Any], query: Query) -> list[dict[str, Any]]:
        from keepsight.learning.method import MultiLabelMethod
        from keepsight.scenarios.multi_label.predict import answer

        assert isinstance(method, MultiLabelMethod)
        return answer(method, query.images, query.classes())
