"""Captions, and answers to questions."""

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
    from keepsight.backbones.generative.responding import Item
    from keepsight.data.sampling import Selection
    from keepsight.distributed.memory import Memory
    from keepsight.learning.inputs import Query
    from keepsight.learning.method import Learner
    from keepsight.params import Params
    from keepsight.report.content import Report
    from keepsight.scenarios.parts.findings import Findings


class Generation(Scenario):
    learns = ("captions", "questions")
    upstream = ()
    default_method = "eca"
    generates = True

    def backbone(self, folder: Path, image_size: int | None, precision: str, memory: Memory) -> Backbone:
        from keepsight.backbones.generative.captioner import Captioner

        return Captioner(folder, image_size, precision, memory=memory)

    def check(self, layout: Layout, params: Params, cards: Mapping[str, Card]) -> Facts:
        from keepsight.scenarios.generation.plan import check
        from keepsight.scenarios.generation.scoring import read_tokenizer

        read_tokenizer(layout.pipeline)  # now, and not after the last task
        return check(params, cards)

    def encode(self, backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> None:
        from keepsight.backbones.generative.captioner import Captioner
        from keepsight.scenarios.generation.encode import features

        assert isinstance(backbone, Captioner)
        features(backbone, shards, chosen, out)

    def baseline(self, backbone: Backbone, shards: Shards, chosen: Selection, out: Path) -> None:
        from keepsight.backbones.generative.captioner import Captioner
        from keepsight.scenarios.generation.encode import zero_shot

        assert isinstance(backbone, Captioner)
        zero_shot(backbone, shards, chosen, out)

    def plan(self, layout: Layout, params: Params) -> None:
        from keepsight.scenarios.generation.plan import write

        write(layout, params)

    def task(self, layout: Layout, plan: Plan, method: Learner[Any]) -> Sequence[Item]:
        from keepsight.scenarios.generation.train import task

        return task(layout, plan, method)

    def evaluate(self, layout: Layout, plan: Plan, method: Learner[Any]) -> None:
        from keepsight.learning.generation import GenerativeMethod
        from keepsight.scenarios.generation.evaluate import evaluate

        assert isinstance(method, GenerativeMethod)
        evaluate(layout, plan, method.respond, method.backbone)

    def measure(self, layout: Layout, plan: Plan, evaluations: Sequence[Evaluation]) -> Findings:
        from keepsight.scenarios.generation.metrics import measure

        return measure(layout, plan, evaluations)

    def report(self, layout: Layout, plan: Plan, summary: Summary, details: Details) -> Report:
        from keepsight.scenarios.generation.report import compose

        return compose(layout, plan, summary, details)

    def answer(self, method: Learner[Any], query: Query) -> list[dict[str, Any]]:
        from keepsight.learning.generation import GenerativeMethod
        from keepsight.scenarios.generation.predict import answer

        assert isinstance(method, GenerativeMethod)
        return answer(method, query.images.blobs, query.question)
