"""The interface of a method that learns to write about images."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from keepsight.backbones.backbone import Backbone
from keepsight.backbones.generative.captioner import Captioner, Tokens
from keepsight.backbones.generative.responding import Item, respond
from keepsight.learning.method import Learner
from keepsight.learning.trainer import Trainer


@dataclass(kw_only=True, eq=False)
class GenerativeMethod(Learner[Sequence[Item]]):
    """Its classes are topics. It is never told the topic of an image."""

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        assert isinstance(backbone, Captioner)
        self.captioner = backbone

    @abstractmethod
    def learn(self, task: Sequence[Item], trainer: Trainer) -> None:
        """Learn one task."""

    @abstractmethod
    def tokens(self, items: Sequence[Item]) -> Tokens:
        """-> each image as the language model's input, [n, d]."""

    def respond(self, items: Sequence[Item]) -> list[str]:
        return respond(self.captioner, self.tokens, items)
