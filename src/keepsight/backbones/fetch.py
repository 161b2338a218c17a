"""Get a backbone's weights, and save them as a folder that loads offline."""

import copy
import hashlib
import json
import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.hf_model import HFTextEncoder
from open_clip.tokenizer import HFTokenizer
from safetensors.torch import save_file

from keepsight.artifacts.backbone_info import CONFIG_FILE, SECOND_FOLDER, WEIGHTS_FILE, BackboneInfo
from keepsight.artifacts.storage import digest, digest_of, read_json, write_json
from keepsight.backbones import plain_vit, repositories
from keepsight.backbones.generative import fetch as generative
from keepsight.backbones.loading import load_model, open_clip_model
from keepsight.backbones.names import Source, display_name
from keepsight.data.downloads import explaining
from keepsight.errors import KeepsightError, unknown

Reader = Callable[[Path], object]


class WeightsUnavailableError(KeepsightError):
    """The hub refused the weights, or could not be reached."""


@dataclass(frozen=True)
class Downloaded:
    paths: dict[str, Path]  # in the hub's cache, by the part that each plays
    revisions: dict[str, str]  # the commit of each repository


def check_name(source: Source) -> None:
    """Refuse an unknown architecture or tag, and weights that were trained with another activation."""
    if source.second:
        check_name(source.second)
    if source.kind == "timm":
        plain_vit.check_name(source.model)
    if source.kind != "open_clip" or source.weights is None:
        return
    config = open_clip.get_model_config(source.model)
    if config is None:
        raise unknown("open_clip architecture", source.model, open_clip.list_models())
    if "vision_cfg" not in config:
        raise KeepsightError(f"{source.model} has no image tower. Choose another backbone.")
    weights = open_clip.get_pretrained_cfg(source.model, source.weights)
    if not weights:
        raise unknown(f"tag of {source.model}", source.weights, open_clip.list_pretrained_tags_by_model(source.model))
    # A tag names the activation only where its architecture comes in both kinds.
    built_quick = config.get("quick_gelu", False)
    quick = weights.get("quick_gelu", built_quick and not source.model.endswith("-quickgelu"))
    if quick != built_quick:
        right = source.model.removesuffix("-quickgelu") + ("-quickgelu" if quick else "")
        raise KeepsightError(
            f"The {source.weights} weights were trained with {'QuickGELU' if quick else 'GELU'}, which "
            f"{source.model} does not use. Set the backbone to {right}:{source.weights}."
        )


def missing_bytes(name: str, source: Source) -> int:
    """How much `download` would bring from the hub, for all towers."""
    check_name(source)
    with _explaining(name):
        needed = [files for tower in source.towers for files in repositories.needed(tower).values()]
        return sum(files.missing_bytes() for files in needed if not files.is_cached())


def download(name: str, source: Source) -> Downloaded:
    """Bring the weights into the hub's local cache. A second tower takes a call of its own."""
    check_name(source)
    paths: dict[str, Path] = {}
    revisions = {}
    with _explaining(name):
        for part, files in repositories.needed(source).items():
            paths[part] = path = files.get()
            revisions[files.repository] = next(
                one.name for one in (path, *path.parents) if one.parent.name == "snapshots"
            )
        if source.kind == "open_clip" and source.weights and "weights" not in paths:  # they are on another server
            tag = open_clip.get_pretrained_cfg(source.model, source.weights)
            paths["weights"] = Path(open_clip.download_pretrained(tag))
    return Downloaded(paths, dict(sorted(revisions.items())))


def save_backbone(name: str, source: Source, out: Path, alongside: Reader | None = None) -> None:
    """A thread calls `alongside` with the largest file of a model that classifies, as soon as that is written."""
    if not source.generates:
        FetchedWeights(name, source).save(out, alongside)
        return
    got = _announced(name, source)
    out.mkdir(parents=True, exist_ok=True)
    replace(generative.save(name, source, got.paths, out), revisions=got.revisions).save(out)


class FetchedWeights:
    """A model that classifies, in memory. It writes nothing but the hub's own cache until it is saved."""

    def __init__(self, name: str, source: Source) -> None:
        self._name, self._source, self._got = name, source, _announced(name, source)
        with torch.random.fork_rng(devices=[]):
            self._model = self._built(None)
        self._config = {} if source.kind == "timm" else _open_clip_config(source, self._got.paths)

    @cached_property
    def info(self) -> BackboneInfo:
        total = hashlib.sha256()
        for key, tensor in self._model.state_dict().items():
            total.update(key.encode())
            total.update(tensor.flatten().view(torch.uint8).numpy().data)
        return self._info(total.hexdigest())

    @property
    def identity(self) -> str:
        settings = [self.info.weights, self._config, self._model.visual.preprocess_cfg]
        if self._source.second:
            settings.append(self.second.identity)
        return digest_of(json.dumps(settings).encode())

    @cached_property
    def second(self) -> "FetchedWeights":
        assert self._source.second
        return FetchedWeights(self._source.second.model, self._source.second)

    def model(self, image_size: int) -> Any:
        if image_size != self.info.image_size:
            return self._built(image_size)
        return self._built(None) if _mappable(self._source, self._got.paths) else copy.deepcopy(self._model)

    def tokenizer(self) -> Any:
        return self._tokenizer

    def save(self, out: Path, alongside: Reader | None = None) -> None:
        out.mkdir(parents=True, exist_ok=True)
        weights = plain_vit.save(self._model, out) if self._source.kind == "timm" else self._save_open_clip(out)
        with ThreadPoolExecutor(2) as threads:
            own_digest = threads.submit(digest, weights)
            if alongside:
                threads.submit(alongside, weights)
            if self._source.second:
                self.second.save(out / SECOND_FOLDER)
        self._info(own_digest.result()).save(out)

    def _built(self, image_size: int | None) -> Any:
        if self._source.kind == "timm":
            pinned = next((f"{repository}@{commit}" for repository, commit in self._got.revisions.items()), None)
            model: Any = plain_vit.PlainVit(self._source.model, image_size, pinned)
            model.visual.preprocess_cfg |= model.own_resizing()
        else:
            model = _open_clip_model(self._source, self._got.paths, image_size)
        return model.eval().requires_grad_(False)

    @cached_property
    def _tokenizer(self) -> Any:
        paths, text = self._got.paths, repositories.text_config(self._config)
        if "tokenizer" not in paths:
            return open_clip.get_tokenizer(_open_clip_name(self._source, paths))
        options = {"context_length": text.get("context_length", 77), "tokenizer_mode": text.get("tokenizer_mode")}
        options |= {key: value for key, value in text.get("tokenizer_kwargs", {}).items() if key != "trust_remote_code"}
        return HFTokenizer(str(paths["tokenizer"]), **options)

    def _save_open_clip(self, out: Path) -> Path:
        model = self._model
        if hasattr(self._tokenizer, "save_pretrained"):
            self._tokenizer.save_pretrained(out)
        if isinstance(model.text, HFTextEncoder):
            model.text.config.save_pretrained(out)
        tensors, storages = {}, set()
        for key, tensor in model.state_dict().items():
            storage = tensor.untyped_storage().data_ptr()  # safetensors refuses tensors that share one
            tensors[key] = tensor.contiguous().clone() if storage in storages else tensor.contiguous()
            storages.add(storage)
        save_file(tensors, out / WEIGHTS_FILE)
        # The weights are saved with the text tower as a module of its own.
        config = {"model_cfg": {**self._config, "custom_text": True}, "preprocess_cfg": model.visual.preprocess_cfg}
        write_json(out / CONFIG_FILE, config)
        return out / WEIGHTS_FILE

    def _info(self, weights: str) -> BackboneInfo:
        model, has_text = self._model, self._source.has_text
        info = BackboneInfo(
            name=display_name(self._name),
            weights=weights,
            embed_dim=model.embed_dim,
            logit_scale=model.logit_scale.exp().item(),
            image_size=_side(model.visual.image_size),
            patch_size=_patch_size(model.visual),
            has_text=has_text,
            revisions=self._got.revisions,
            resizing={} if has_text else model.own_resizing(),
        )
        if not self._source.second:
            return info
        second = self.second.info
        both = digest_of((weights + second.weights).encode())
        return replace(info, weights=both, revisions=info.revisions | second.revisions, second_width=second.embed_dim)


def _announced(name: str, source: Source) -> Downloaded:
    got = download(name, source)
    for repository, commit in got.revisions.items():
        if repository not in source.revisions:
            print(f"Using {repository} at {commit}, which is not pinned. See docs/backbones.md.", file=sys.stderr)
    return got


def _explaining(name: str) -> AbstractContextManager[None]:
    way_out = "For weights that you already have, see `local-dir:` in docs/backbones.md."
    return explaining(f"The hub did not give the weights of {name}.", way_out, WeightsUnavailableError)


def _patch_size(tower: Any) -> int | None:
    """A tower that open_clip takes from timm has it further down. A hybrid has 1 there, after its convolutions."""
    sides = (_side(module.patch_size) for module in tower.modules() if getattr(module, "patch_size", None))
    return next((side for side in sides if side > 1), None)


def _side(size: int | tuple[int, ...]) -> int:
    return size if isinstance(size, int) else size[0]


def _open_clip_name(source: Source, paths: dict[str, Path]) -> str:
    """open_clip is given the downloaded files, because by itself it would fetch the newest revision."""
    return f"local-dir:{paths['config'].parent}" if "config" in paths else source.model


def _open_clip_config(source: Source, paths: dict[str, Path]) -> dict[str, Any]:
    name = _open_clip_name(source, paths)
    if source.weights:
        config = open_clip.get_model_config(name)
    else:
        config = read_json(Path(name.removeprefix("local-dir:")) / CONFIG_FILE).get("model_cfg")
    if not config:
        raise KeepsightError(f"The {CONFIG_FILE} of {source.model} has no `model_cfg`, so open_clip cannot load it.")
    return dict(config)


def _mappable(source: Source, paths: dict[str, Path]) -> Path | None:
    """The hub's cache never writes into a file that it has."""
    weights = paths.get("weights")
    return weights if source.kind == "open_clip" and weights and weights.suffix == ".safetensors" else None


def _open_clip_model(source: Source, paths: dict[str, Path], image_size: int | None) -> Any:
    logging.getLogger("open_clip").setLevel(logging.ERROR)
    name, text = _open_clip_name(source, paths), repositories.text_config(_open_clip_config(source, paths))
    options: dict[str, Any] = {}
    if source.weights and paths:
        preprocessing = open_clip.get_pretrained_cfg(name, source.weights)
        options |= {"pretrained": str(paths["weights"]), "force_preprocess_cfg": preprocessing}
    if "text" in paths:
        options["text_cfg"] = {**text, "hf_model_name": str(paths["text"]), "hf_model_pretrained": False}
    try:
        if not paths:
            return load_model(Path(name.removeprefix("local-dir:")), image_size)
        return open_clip_model(name, image_size, None if image_size else _mappable(source, paths), **options)
    except RuntimeError as error:
        raise KeepsightError(f"open_clip cannot load {source.model}: {str(error).splitlines()[0]}") from error
