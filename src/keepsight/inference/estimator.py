"""What `Classifier` and `Tagger` share: a scikit-learn estimator on the core."""

import copy
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from keepsight.artifacts import bundle
from keepsight.artifacts.bundle import Bundle
from keepsight.artifacts.checkpoint import Checkpoint
from keepsight.artifacts.new_folder import appearing
from keepsight.artifacts.record import Label
from keepsight.artifacts.storage import digest
from keepsight.backbones.loading import import_libraries
from keepsight.distributed.device import strict
from keepsight.distributed.machine import fastest_precision, native_precision
from keepsight.distributed.parallel import meanwhile
from keepsight.errors import BadArgumentError, KeepsightError, brief
from keepsight.home import HOME
from keepsight.inference import arguments, code, files, model_files
from keepsight.inference.arguments import ReadImage
from keepsight.inference.frozen_model import FrozenModel
from keepsight.inference.living_classifier import LivingClassifier
from keepsight.inference.living_model import reads_pixels
from keepsight.inference.living_tagger import LivingTagger
from keepsight.learning import configuration
from keepsight.learning.core import Core
from keepsight.learning.description import untaught
from keepsight.learning.own_code import ONE_AT_A_TIME, OwnCode
from keepsight.metrics.arrays import Array, unit
from keepsight.params import Params, chain, validate

BACKBONE, METHOD = "clip-vit-b32-dinov2-s", "keepsight"  # those of the `classifier` preset

Place = str | os.PathLike[str]
Model = TypeVar("Model", LivingClassifier, LivingTagger)
Entry = TypeVar("Entry")
Outcome = tuple[Model, list[str]]  # the model after a task, and warnings


class Estimator(TransformerMixin, BaseEstimator, Generic[Model]):  # type: ignore[misc]
    """`Classifier` explains the arguments."""

    _kind: type[Model]
    _model: Model
    _source: Path | None  # where the modules of a user's own method lie
    _own_code: OwnCode | None

    def __init__(
        self,
        backbone: str = BACKBONE,
        method: str = METHOD,
        *,
        precision: str | None = None,
        image_size: int | None = None,
        preparation: str = "whole",
        value_range: Sequence[float] | None = None,
        tuning: str = "auto",
        bindings: Sequence[str] | Mapping[str, Any] = (),
        seed: int = 0,
        project: Place | None = None,
    ) -> None:
        self.backbone = backbone
        self.method = method
        self.precision = precision
        self.image_size = image_size
        self.preparation = preparation
        self.value_range = value_range
        self.tuning = tuning
        self.bindings = bindings
        self.seed = seed
        self.project = project

    @property
    def classes_(self) -> Array:
        """The labels as they were given, sorted."""
        return arguments.label_array(arguments.sorted_labels(self._fitted().record.labels))

    def merge(self, label: Label, into: Label) -> Self:
        """Give all photos of the class or tag `label` to `into`."""
        with self._editing() as model:
            edited = model.merge(*arguments.listed_labels([label, into], 2))
        return self._keep(edited)

    def rename(self, old: Label, new: Label) -> Self:
        """Give a class or tag another label, and with it another prompt."""
        with self._editing() as model:
            edited = model.rename(*arguments.listed_labels([old, new], 2))
        return self._keep(edited)

    def remove(self, label: Label) -> Self:
        """Forget a class and its photos, or a tag."""
        with self._editing() as model:
            edited = model.remove(*arguments.listed_labels([label], 1))
        return self._keep(edited)

    def transform(self, X: Iterable[Any]) -> Array:
        """-> [photos, D]: the frozen features of the first image tower, of length 1."""
        model = self._fitted()
        with working(None):
            if not (images := self._read(X)):
                return np.empty((0, model.frozen.untouched.info.embed_dim), np.float32)
            return unit(model.features(images)[0])

    def save(self, folder: Place, *, replace: bool = False) -> None:
        """Write an export. With `replace`, it takes the place of an earlier export that is in the folder."""
        self._save(self._fitted(), folder, replace)

    @classmethod
    def load(cls, folder: Place, *, trust_code: bool = False) -> Self:
        """Open what `save` or `keepsight export` wrote. `trust_code` allows a method of the exporter's own to run."""
        exported = Bundle.of_export(Path(folder).expanduser().absolute())
        own_code = code.trusted(Checkpoint.load(exported.checkpoint), exported.code, trust_code)
        exported.require_undamaged()
        model, settings = model_files.load(exported, cls._kind)
        frozen = model.frozen
        method = model.core.checkpoint.method
        settings |= {"preparation": frozen.rendering.preparation, "value_range": frozen.rendering.value_range}
        self = cls(frozen.name, method, precision=frozen.precision, image_size=frozen.image_size, **settings)
        self._source, self._own_code = exported.code if own_code else None, own_code
        self._model, self._fitted_params = model, copy.deepcopy(self.get_params())
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Modules cannot be pickled, so those of a user's method are read again from their folder."""
        return dict(super().__getstate__()) | {"_own_code": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if source := state.get("_source"):
            self._own_code = OwnCode(source)

    def _fit(self, images: Sequence[arguments.Given], labels: Sequence[Any], **more: Any) -> Self:
        source = self._home / "src" if self.project else None
        own_code = OwnCode(source) if source else None
        with working(own_code):
            params = self._params()
            start = untaught(
                self._home / "gin", params.scenario, params.method, params.tuning, params.all_bindings, len(images)
            )
            rendering = params.rendering.ranged(files.extents(images))
            to_train_on = reads_pixels(configuration.build(start.config))
            with meanwhile(import_libraries):
                read = arguments.read_images(images, rendering, to_train_on)
            catalogue = self._home / "pipeline" / "backbones.yaml"
            frozen = FrozenModel.named(
                params.backbone, catalogue, params.image_size, params.precision, rendering, params.scenario
            )
            model = self._kind(Core(start, frozen), frozen, params.seed, self._home / "gin")
            outcome = self._learn(model, read, labels, **more)
        self._source, self._own_code, self._fitted_params = source, own_code, copy.deepcopy(self.get_params())
        return self._keep(*outcome)

    def _learn_more(self, images: Sequence[arguments.Given], labels: Sequence[Any], **more: Any) -> Self:
        model = self._unchanged()
        with working(self._own_code):
            rendering = model.frozen.rendering.ranged(files.extents(images))
            read = arguments.read_images(images, rendering, to_train_on=reads_pixels(model.settings))
            ranged = replace(model, frozen=replace(model.frozen, rendering=rendering))
            outcome = self._learn(ranged, read, labels, **more)
        return self._keep(*outcome)

    def _learn(self, model: Model, images: Sequence[ReadImage], labels: Sequence[Any], **more: Any) -> Outcome[Model]:
        return model.learn(images, labels)

    def _corrections(self, images: Sequence[arguments.Given], entries: Sequence[Entry]) -> dict[bytes, Entry]:
        """By the photos' pixel digests."""
        model = self._fitted()
        known, read = (
            {photo.pixels for photo in model.record.photos},
            arguments.read_images(images, model.frozen.rendering),
        )
        if strangers := [number for number, image in enumerate(read) if image.pixels not in known]:
            raise BadArgumentError(
                f"The photos at position(s) {brief(strangers, 10)} were never learned. Use `partial_fit` for them."
            )
        corrections: dict[bytes, Entry] = {}
        for number, (image, entry) in enumerate(zip(read, entries, strict=True)):
            if corrections.setdefault(image.pixels, entry) != entry:
                raise BadArgumentError(f"The photo at position {number} comes twice in X, with two labels.")
        return corrections

    def _scored(self, given: Sequence[arguments.Given]) -> Array:
        """The model's scores, with a warning if it has learned some of these photos."""
        model = self._fitted()
        images = arguments.read_images(given, model.frozen.rendering)
        learned = {photo.pixels for photo in model.record.trained}
        learned |= {photo.pixels for photo in model.record.unlabelled}
        if count := sum(image.pixels in learned for image in images):
            text = f"The model has learned {count} of these {len(images)} photos, so this score flatters it."
            warnings.warn(text, stacklevel=3)
        return model.score(images)

    def _save(self, model: Model, folder: Place, replacing: bool) -> None:
        settings = {key: self._fitted_params[key] for key in ("tuning", "seed")}
        settings["bindings"] = _binding_texts(self._fitted_params["bindings"])
        may_go = bundle.is_only_an_export if replacing else None
        with working(self._own_code), appearing(Path(folder).expanduser(), may_go) as draft:
            model_files.save(model, settings, self._source, draft)

    @staticmethod
    def _require_lesson(images: Sequence[arguments.Given], labels: Sequence[Label], known: Sequence[Label]) -> None:
        if not images:
            raise BadArgumentError("X has no images.")
        kinds = {isinstance(label, str) for label in known or labels[:1]}
        if strays := [label for label in labels if isinstance(label, str) not in kinds]:
            raise BadArgumentError(f"The labels mix texts and numbers, such as {strays[0]!r}. Give them all one type.")

    def _params(self) -> Params:
        choices = {
            key: getattr(self, key) for key in ("backbone", "method", "image_size", "preparation", "tuning", "seed")
        }
        choices["value_range"] = None if self.value_range is None else np.ravel(self.value_range).tolist()
        suited = fastest_precision if (self.backbone, self.method) == (BACKBONE, METHOD) else native_precision
        choices |= {"precision": self.precision or suited(), "bindings": _binding_texts(self.bindings)}
        choices = {key: value.item() if isinstance(value, np.generic) else value for key, value in choices.items()}
        try:
            return validate(choices | {"scenario": self._kind.scenario, "downstream": "photos", "tasks": chain(1)})
        except KeepsightError as error:
            raise BadArgumentError(str(error).removeprefix("params.yaml: ")) from error

    @property
    def _home(self) -> Path:
        return Path(self.project).expanduser().absolute() if self.project else HOME

    def _read(self, X: Any) -> list[ReadImage]:
        return arguments.read_images(arguments.listed_images(X), self._fitted().frozen.rendering)

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} has learned nothing yet. Call `fit` or `partial_fit` first."
            )
        return self._model

    def _unchanged(self) -> Model:
        """The model, for a change. It goes on with the arguments that it began with."""
        model = self._fitted()
        if changed := [key for key, value in self.get_params().items() if value != self._fitted_params[key]]:
            raise BadArgumentError(f"{brief(changed)} changed since this model was fitted. Set it back, or call `fit`.")
        return model

    @contextmanager
    def _editing(self) -> Iterator[Model]:
        model = self._unchanged()
        with working(self._own_code):
            model.require_editable()
            yield model

    def _keep(self, model: Model, notes: Sequence[str] = ()) -> Self:
        if self._own_code:
            own = {name: digest(file) for name, file in self._own_code.loaded().items()}
            checkpoint = replace(model.core.checkpoint, code=own | model.core.checkpoint.code)
            model = replace(model, core=replace(model.core, checkpoint=checkpoint))
        self._model = model
        for note in notes:
            warnings.warn(note, stacklevel=4)
        return self


@contextmanager
def working(own_code: OwnCode | None) -> Iterator[None]:
    """One thread at a time, and with errors that scikit-learn's callers know."""
    try:
        with ONE_AT_A_TIME, own_code.active() if own_code else nullcontext(), strict():
            yield
    except KeepsightError as error:
        if isinstance(error, ValueError):
            raise
        raise BadArgumentError(str(error)) from error


def _binding_texts(bindings: Sequence[str] | Mapping[str, Any]) -> list[str]:
    if not isinstance(bindings, Mapping):
        return [bindings] if isinstance(bindings, str) else list(bindings)
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in bindings.items()}
    return [f"{key} = {value!r}" for key, value in plain.items()]
