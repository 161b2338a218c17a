"""A trained model that answers about image files. `keepsight.load` gives one."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts.bundle import Bundle
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.images import Blob
from keepsight.artifacts.novelty import Familiar, Novelty
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.loading import import_libraries
from keepsight.data.naming import duplicates
from keepsight.data.readers.listing import Spool
from keepsight.distributed.device import strict
from keepsight.distributed.parallel import meanwhile
from keepsight.errors import KeepsightError, brief
from keepsight.features.encoder import encoded
from keepsight.features.store import FeatureStore
from keepsight.inference import asking, code, files, rejection
from keepsight.learning.core import Core
from keepsight.learning.generation import GenerativeMethod
from keepsight.learning.inputs import Classes, Images, LazyImages, fill
from keepsight.learning.method import Learner, Method, MultiLabelMethod
from keepsight.learning.novelty import NoveltyTest
from keepsight.learning.tagging import Demand
from keepsight.metrics.arrays import Array
from keepsight.pictures.rendering import Rendering
from keepsight.scenarios.backbone import backbone_for
from keepsight.scenarios.choice import scenario_named
from keepsight.scenarios.class_incremental import predict as class_incremental
from keepsight.scenarios.generation import predict as generation
from keepsight.scenarios.multi_label import predict as multi_label


def load(folder: str | os.PathLike[str], trust_code: bool = False) -> "Model":
    """The model that `keepsight export` wrote. `trust_code` allows a method of the exporter's own to run."""
    return of_export(Path(folder), trust_code)


def of_export(folder: Path, trust_code: bool, is_brief: bool = False) -> "Model":
    bundle = Bundle.of_export(folder.expanduser())
    model = Model(bundle, trust_code, is_brief)  # it runs nothing yet, and is quick to refuse
    bundle.require_undamaged()
    return model


class Model:
    def __init__(self, bundle: Bundle, trust_code: bool, is_brief: bool = False) -> None:
        """One that `is_brief` answers for one command, and so may leave its weights in their files."""
        self._is_brief = is_brief
        checkpoint = Checkpoint.load(bundle.checkpoint)
        self._bundle, self._ids = bundle, tuple(checkpoint.class_ids)
        self._keeps_head = "supports" in checkpoint.training  # a model up to 0.4.0 answers among new names as it did
        self._own_code = code.trusted(checkpoint, bundle.code, trust_code)

    @property
    def classes(self) -> list[str]:
        """The classes or topics, in the order of learning."""
        return self._bundle.about.names

    @property
    def rendering(self) -> Rendering:
        """For the ONNX export, and not public."""
        return self._bundle.about.rendering

    @torch.no_grad()
    def predict(
        self,
        images: files.Source | Iterable[files.Source],
        classes: Sequence[str] | None = None,
        question: str = "",
        *,
        top: int | None = None,
        reject: bool | float = False,
        novelty: bool = True,
        threshold: float | Mapping[str, float] | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
    ) -> list[dict[str, Any]]:
        """For each image its `path`, and its `label`, `labels`, `text` or `error`. See docs/using.md."""
        rate = rejection.rate_of(reject)
        if classes is not None and not isinstance(classes, str):
            classes = [str(word) for word in classes]  # an id may be a number
        self._check(classes, question, top, rate)
        measure = self._measure_for(classes, rate) if rate else None  # a refusal comes before any image is read
        demand, limits = Demand(threshold, min_precision, min_recall), None
        if demand or self._bundle.about.scenario == "multi_label":
            limits = self.thresholds(demand, classes)
        if not (found := files.expand(images)):
            return []
        with tempfile.TemporaryDirectory() as folder, self._code(), strict():
            with meanwhile(import_libraries):
                read = files.spooled(found, Spool(Path(folder) / "images"), self.rendering)
            given = self._images([image for image in read if isinstance(image, Blob)])
            answers = self._answers(given, classes, question.strip(), top, limits)
            if answers and novelty and not measure:
                measure = self._measure_for(classes, None)
            if answers and measure:
                novelties = rejection.novelties(measure, given.frozen, given.inner()).tolist()
                for answer, share in zip(answers, novelties, strict=True):
                    answer["novelty"] = share
                    if rate and share > 1 - rate:
                        answer["label"] = None
        remaining = iter(answers)
        rows = [self._with_ids(next(remaining)) if isinstance(one, Blob) else self._unanswered(one) for one in read]
        paths = [str(image) if isinstance(image, Path) else None for image in found]
        return [{"path": path, **row} for path, row in zip(paths, rows, strict=True)]

    def thresholds(self, demand: Demand, words: Sequence[str] | None = None) -> Array:
        """For the export, and not public: those of the learned tags, or of these."""
        if self._bundle.about.scenario != "multi_label":
            raise KeepsightError("A threshold, a precision and a recall serve models with several tags an image.")
        names = self.classes if words is None else self._names_of(words)
        if isinstance(demand.threshold, Mapping):
            tags = self._names_of(list(map(str, demand.threshold)))
            demand = replace(demand, threshold=dict(zip(tags, demand.threshold.values(), strict=True)))
        with self._code():
            assert isinstance(self._method, MultiLabelMethod)
            return multi_label.thresholds(self._method, names, demand, self._bundle.about.thresholds)

    def encoded(self, store: FeatureStore, pixels: Sequence[bytes], blobs: Sequence[Blob]) -> list[files.EncodedBlob]:
        """For the review, and not public: the images with their features, which `predict` then takes as they are."""
        found = zip(pixels, blobs, encoded(self._untouched, store, pixels, blobs, self.rendering), strict=True)
        return [files.EncodedBlob(blob.path, pixels=digest, source=blob, features=own) for digest, blob, own in found]

    @contextmanager
    def classifier(self, blobs: Sequence[Blob]) -> Iterator[tuple[Method, Images, Classes]]:
        """For the ONNX export, and not public: the method, with these images and the learned classes."""
        with self._code():
            assert isinstance(self._method, Method)
            yield self._method, self._images(blobs), self._asked(None)

    def _answers(
        self, images: Images, names: Sequence[str] | None, question: str, top: int | None, limits: Array | None
    ) -> list[dict[str, Any]]:
        method = self._method
        if isinstance(method, GenerativeMethod):
            return generation.answer(method, images.blobs, question)
        if isinstance(method, MultiLabelMethod):
            assert limits is not None
            return multi_label.answer(method, images, self._asked(names), limits)
        assert isinstance(method, Method)
        learned = None
        if names is not None and self._keeps_head:
            learned = [column for column, place in enumerate(self._places(names)) if place is not None]
        return class_incremental.answer(method, images, self._asked(names), top, learned)

    def _images(self, blobs: Sequence[Blob]) -> Images:
        def encode() -> tuple[Tensor, Tensor]:
            if len(known := [blob.features for blob in blobs if isinstance(blob, files.EncodedBlob)]) == len(blobs):
                stacked = [torch.tensor(np.stack(part)) for part in zip(*known, strict=True)]
                return stacked[0].to(self._untouched.device), stacked[1].to(self._untouched.device).float()
            batches = self._untouched.over_images(self._untouched.encode_frozen, blobs, "encode images")
            outputs, inner = zip(*batches, strict=True)
            return torch.cat(outputs), torch.cat(inner)

        return LazyImages(blobs, encode)

    def _check(self, classes: Sequence[str] | None, question: str, top: int | None, reject: float | None) -> None:
        generates = scenario_named(self._bundle.about.scenario).generates
        if generates and classes is not None:
            raise KeepsightError("This model writes text, so ask it a question.")
        if question and not generates:
            raise KeepsightError("This model takes classes, not a question.")
        if classes is not None and (isinstance(classes, str) or not classes or duplicates(classes)):
            raise KeepsightError("Give the classes as a list of one or more different names.")
        if (top is not None or reject) and self._bundle.about.scenario != "class_incremental":
            raise KeepsightError("`top` and `reject` serve models with one label an image.")
        if top is not None and not (isinstance(top, int) and top > 0):
            raise KeepsightError("`top` must be a whole number from 1 up.")
        if classes is not None and None in self._places(classes) and reject:
            raise KeepsightError("`reject` knows only the learned classes, so give no other names with it.")

    def _measure_for(self, classes: Sequence[str] | None, rate: float | None) -> rejection.Measure | None:
        """Without `rate`, None where the novelty is unknown, or where it would cost a pass of its own."""
        if self._bundle.about.scenario != "class_incremental":
            return None
        places = None if classes is None else self._places(classes)
        chosen = None
        if places is not None:
            names = {self.classes[place] for place in places if place is not None}  # two classes may have one name
            if len(names) < len(set(self.classes)):
                chosen = tuple(place for place, name in enumerate(self.classes) if name in names)
        if rate:
            return rejection.required(self._novelty, self._measures(chosen))
        if not self.is_on_frozen_features or None in (places or ()):
            return None
        return None if chosen and not isinstance(self._novelty, Familiar) else self._measures(chosen)

    @property
    def is_on_frozen_features(self) -> bool:
        """For the ONNX export, and not public: whether the method leaves the image tower as it is."""
        with self._code():
            return "edit" in self._method.supports and not self._method.trains_image_tower()

    def novelty_test(self) -> NoveltyTest | None:
        """For the ONNX export, and not public. None if a graph cannot hold it."""
        found = self._measure_for(None, None)
        return found if isinstance(found, NoveltyTest) else None

    @cached_property
    def _novelty(self) -> Novelty | None:
        return self._bundle.novelty()

    @cached_property
    def _measures(self) -> Callable[[tuple[int, ...] | None], rejection.Measure | None]:
        """By the places of the classes that are asked about."""
        return lru_cache(maxsize=4)(lambda chosen: rejection.measure(self._novelty, chosen) if self._novelty else None)

    @cached_property
    def _own_ids(self) -> dict[str, str]:
        pairs = list(zip(self.classes, self._bundle.about.own_ids, strict=False))  # an earlier release stored none
        pairs.reverse()  # so that the first class of a name counts
        return {name.casefold(): own_id for name, own_id in pairs} | dict(pairs)

    def _with_ids(self, answer: dict[str, Any]) -> dict[str, Any]:
        """An unseen name, or no name, has no id."""
        if "label" not in answer or not self._own_ids:
            return answer
        name = answer["label"] or ""
        known = {"label": answer["label"], "id": self._own_ids.get(name, self._own_ids.get(name.casefold()))} | answer
        return known | ({"top": list(map(self._with_ids, answer["top"]))} if "top" in answer else {})

    def _unanswered(self, fault: str) -> dict[str, Any]:
        key = {"class_incremental": "label", "multi_label": "labels", "generation": "text"}[self._bundle.about.scenario]
        return {key: None, "error": fault}

    def _code(self) -> AbstractContextManager[None]:
        return self._own_code.active() if self._own_code else nullcontext()

    @cached_property
    def _method(self) -> Learner[Any]:
        return Core.load(self._bundle.checkpoint, self._backbone).method

    @cached_property
    def _untouched(self) -> Backbone:
        """A method may change its backbone, so frozen features come from another. Its weights load on first use."""
        return self._backbone()

    def _backbone(self) -> Backbone:
        about = self._bundle.about
        settings = about.image_size, about.precision, about.preparation
        return backbone_for(about.scenario, self._bundle.backbone, *settings, mapped=self._is_brief)

    def _asked(self, names: Sequence[str] | None) -> Classes:
        """Learned names as the pipeline words them, and other names as it words an upstream set."""
        about, untouched = self._bundle.about, self._untouched
        assert isinstance(self._method, Method)
        prompts = [one for task in zip(about.templates, about.tasks, strict=True) for one in fill(*task)]
        texts = torch.tensor(self._bundle.texts, device=untouched.device)
        learned = Classes(tuple(self.classes), tuple(prompts), texts, self._ids).worded(self._method.prompt_template)
        if names is None:
            return learned
        places, new, answered = [], [], []
        for word, place in zip(names, self._places(names), strict=True):
            if place is None:
                new.append(word)
                places.append(len(learned) + len(new) - 1)
            else:
                places.append(place)
            is_name = place is None or word.casefold() == learned.names[place].casefold()
            answered.append(word if is_name else learned.names[places[-1]])
        if new and not untouched.info.has_text:
            raise KeepsightError(f"{untouched.info.name} has no text tower, and has not learned {brief(new)}.")
        if new:
            worded = fill(about.templates[0], new)
            learned = Classes.join([learned, Classes(tuple(new), worded, untouched.encode_classes(worded))])
        return replace(learned.at(places), names=tuple(answered))

    def _names_of(self, words: Sequence[str]) -> list[str]:
        return asking.meant(words, self.classes, self._bundle.about.own_ids)

    def _places(self, words: Sequence[str]) -> list[int | None]:
        return asking.places_of(words, self.classes, self._bundle.about.own_ids)
