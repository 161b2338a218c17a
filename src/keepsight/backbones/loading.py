"""Open a backbone's folder without the network."""

import copy
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from keepsight.artifacts.backbone_info import CONFIG_FILE, INFO_FILE, SECOND_FOLDER, WEIGHTS_FILE, BackboneInfo
from keepsight.artifacts.storage import digest, read_json, require_whole
from keepsight.pictures.fitting import Fitting
from keepsight.pictures.rendering import Kind

_LEAST_MAPPED_FILE, _LEAST_MAPPED_TENSOR = 2**25, 2**19  # bytes
Part = TypeVar("Part")
_kept: ContextVar[dict[object, Any] | None] = ContextVar("kept", default=None)


@contextmanager
def keeping_models() -> Iterator[None]:
    """Meanwhile, a folder is read once, or else mapped. Methods change their model, so each gets one of its own."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


class Weights(Protocol):
    """A pretrained model that backbones are made from."""

    @property
    def info(self) -> BackboneInfo: ...

    @property
    def identity(self) -> str:
        """A digest of the weights, and of the settings that come with them."""

    @property
    def second(self) -> "Weights":
        """The second image tower, if `info` says that there is one."""

    def model(self, image_size: int) -> Any:
        """A frozen model in evaluation mode, which the caller may change."""

    def tokenizer(self) -> Any: ...

    def save(self, out: Path) -> None:
        """As a folder that loads offline."""


@dataclass
class SavedWeights:
    """In a folder that the `backbone` stage or an export wrote."""

    folder: Path
    keep: bool = False  # True reads the model once, and gives out copies of it
    # True maps the files into memory, which reads only what is used and copies nothing. They must then never be
    # written to while a model lives, so it is for a stage or a short command.
    mapped: bool = False
    _read: dict[int | None, Any] = field(default_factory=dict)  # the models by their image size, and the tokenizer

    @cached_property
    def info(self) -> BackboneInfo:
        return BackboneInfo.load(self.folder)

    @cached_property
    def identity(self) -> str:
        return digest(*sorted(self.folder.glob("[!.]*.json")))  # one of them has the weights' digest

    @cached_property
    def second(self) -> "SavedWeights":
        return SavedWeights(self.folder / SECOND_FOLDER, self.keep, self.mapped)

    def model(self, image_size: int) -> Any:
        if image_size not in self._read:
            self.require_whole()
            if self.mapped and self._is_worth_mapping(image_size):
                return _read_model(self.folder, image_size, mapped=True)
            if not self.keep:
                return load_model(self.folder, image_size)
            self._read[image_size] = load_model(self.folder, image_size)
        return copy.deepcopy(self._read[image_size])

    def _is_worth_mapping(self, image_size: int) -> bool:
        """A small model is copied more quickly than it is built again. At another size, open_clip must resize it."""
        file = self.folder / WEIGHTS_FILE
        return image_size == self.info.image_size and file.is_file() and file.stat().st_size >= _LEAST_MAPPED_FILE

    def require_whole(self) -> None:
        for path in self.folder.glob("*.safetensors"):
            require_whole(path)

    def tokenizer(self) -> Any:
        if None not in self._read:
            self._read[None] = load_tokenizer(self.folder)
        return self._read[None]

    def save(self, out: Path) -> None:
        shutil.copytree(self.folder, out, copy_function=shutil.copyfile)


def load_model(folder: Path, image_size: int | None = None) -> Any:
    """The frozen model in evaluation mode. Position embeddings are resized to `image_size`."""
    model = once(folder, image_size, lambda: _read_model(folder, image_size))
    return copy.deepcopy(model) if _is_kept(folder) else model


def _is_kept(folder: Path) -> bool:
    """Only the `backbone` stage's output is, and not a folder that it reads."""
    return _kept.get() is not None and (folder / INFO_FILE).is_file()


def once(folder: Path, part: object, read: Callable[[], Part]) -> Part:
    """While models are kept, all who ask for this part of the backbone in `folder` get the same object."""
    if (kept := _kept.get()) is None or not _is_kept(folder):
        return read()
    if (key := (BackboneInfo.load(folder).weights, folder.absolute(), part)) not in kept:
        kept[key] = read()
    found: Part = kept[key]
    return found


def _read_model(folder: Path, image_size: int | None, mapped: bool = False) -> Any:
    if not (folder / CONFIG_FILE).is_file():
        from keepsight.backbones.plain_vit import PlainVit

        return PlainVit(f"local-dir:{folder}", image_size).eval().requires_grad_(False)
    text = read_json(folder / CONFIG_FILE)["model_cfg"].get("text_cfg") or {}
    overrides = {}
    if text.get("hf_model_name") and (folder / "config.json").is_file():
        overrides["text_cfg"] = {**text, "hf_model_name": str(folder), "hf_model_pretrained": False}
    weights = folder / WEIGHTS_FILE if mapped else None
    return open_clip_model(f"local-dir:{folder}", image_size, weights, **overrides).eval().requires_grad_(False)


def open_clip_model(name: str, image_size: int | None, mapped: Path | None = None, **options: Any) -> Any:
    """Pretrained, with the text tower as a module of its own. A `mapped` file must fit `image_size` as it is."""
    import open_clip  # takes seconds, which a method on cached features never has to spend

    from keepsight.backbones.undrawn import Undrawn

    options |= {"force_custom_text": True, "force_image_size": image_size}
    with Undrawn():
        if not mapped:
            return open_clip.create_model(name, require_pretrained=True, **options)
        logging.getLogger("open_clip").setLevel(logging.ERROR)  # it would warn that the model has no weights
        model = open_clip.create_model(name, load_weights=False, pretrained_text=False, **options)
    with model.register_load_state_dict_pre_hook(_take_over):
        open_clip.load_checkpoint(model, str(mapped))
    return model


def _take_over(model: Any, state: dict[str, Any], *_: object) -> None:
    """Let the large parameters be the file's own tensors, so that loading finds nothing to copy.

    safetensors maps a file privately: a change to such a tensor reaches neither the file nor another model.
    """
    for name, parameter in model.named_parameters():
        stored = state.get(name)
        if stored is None or stored.nbytes < _LEAST_MAPPED_TENSOR or not stored.is_contiguous():
            continue
        if (stored.shape, stored.dtype) == (parameter.shape, parameter.dtype):
            parameter.data = stored


def import_libraries() -> None:
    """Those that build a model, for a caller that has time to spare."""
    import open_clip  # noqa: F401


def load_tokenizer(folder: Path) -> Any:
    import open_clip

    return once(folder, "tokenizer", lambda: open_clip.get_tokenizer(f"local-dir:{folder}"))


def resizing(model: Any, whole_images: bool, preparation: Kind = "crop") -> Fitting:
    """The model's own test transform up to the PIL image, before it makes and normalises a tensor.

    A model that was trained on squeezed images, as SigLIP was, sees the whole picture by its own rule.
    """
    config = model.visual.preprocess_cfg
    size = config["size"][0] if isinstance(config["size"], Sequence) else config["size"]
    interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"  # open_clip knows no others
    if whole_images:
        return Fitting(size, "squash", interpolation)
    if preparation == "whole":
        return Fitting(size, "squash" if config["resize_mode"] == "squash" else "whole", interpolation)
    return Fitting(size, config["resize_mode"], interpolation, config.get("crop_pct") or 1, config["fill_color"])
