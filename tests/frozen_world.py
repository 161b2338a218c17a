"""Made-up frozen features, for methods that never run a tower."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.functional import normalize

from keepsight.learning import configuration
from keepsight.learning.core import teach
from keepsight.learning.inputs import Classes, Images, Task
from workspace import REPOSITORY

DIM = 48
LOGIT_SCALE = 30.0


class World:
    """Six classes around their texts. The last two are never learned."""

    def __init__(self, method, seed=0, noise=0.08):
        self.method, self.random, self.noise = method, torch.Generator().manual_seed(seed), noise
        texts = normalize(torch.randn(6, DIM, generator=self.random), dim=1)
        self.classes = Classes(tuple("abcdef"), ((),) * 6, texts)
        self.inner_means = torch.randn(6, 2, 20, generator=self.random)

    def images(self, labels, looks_like=None):
        """Their final features can be those of other classes."""
        final = self.classes.frozen[labels if looks_like is None else looks_like]
        final = final + self.noise * torch.randn(final.shape, generator=self.random)
        inner = self.inner_means[labels] + 0.5 * torch.randn(len(labels), 2, 20, generator=self.random)
        return Images(list(range(len(labels))), final, lambda rows: inner[rows])

    def new(self, bindings=()):
        method = configuration.build(configuration.resolve(REPOSITORY / "gin", self.method, bindings=bindings))
        info = SimpleNamespace(has_text=True, logit_scale=LOGIT_SCALE, embed_dim=DIM, second_width=0)
        method.attach(SimpleNamespace(info=info, passes=Counter()))
        return method

    @torch.no_grad()
    def teach(self, method, images, labels, end, views=None, unlabelled=None):
        """Classes up to `end` are known afterwards."""
        task = Task(images, labels, self.classes[:end], len(method.known), views, torch.arange(len(labels)))
        task = replace(task, unlabelled=unlabelled)
        return teach(method, task, self.classes.names[:end], "").log

    @torch.no_grad()
    def taught(self, images, labels, sizes=(2, 2), bindings=()):
        method = self.new(bindings)
        for end, size in zip(np.cumsum(sizes), sizes, strict=True):
            rows = ((labels >= end - size) & (labels < end)).nonzero().flatten()
            self.teach(method, images[rows], labels[rows], end)
            method.score(images, self.classes)  # whatever this caches must not outlive the task
        return method


def each(classes, count):
    return torch.tensor(classes).repeat_interleave(count)


def accuracy(scores, labels):
    return (scores.argmax(1) == labels).float().mean()
