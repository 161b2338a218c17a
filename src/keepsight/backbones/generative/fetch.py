"""Get a generative model, and save it as a folder that loads offline."""

import shutil
from dataclasses import asdict
from pathlib import Path

from huggingface_hub import snapshot_download
from pydantic import TypeAdapter, ValidationError
from transformers import AutoConfig

from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.storage import digest
from keepsight.backbones.generative import qformer_text
from keepsight.backbones.generative.decoding import DEFAULTS, Decoding
from keepsight.backbones.names import Source, display_name
from keepsight.errors import KeepsightError, unknown

_FILES = ("*.json", "*.safetensors", "merges.txt")


def download(source: Source) -> Path:
    """The model's own folder, or the one in the hub's cache."""
    if Path(source.model).is_dir():
        return Path(source.model)
    folder = Path(snapshot_download(source.model, allow_patterns=list(_FILES), ignore_patterns=["*/*"]))
    if not any(folder.glob("*.safetensors")):  # the hub's client falls back on whatever its cache holds
        raise FileNotFoundError(folder)
    return folder


def save(name: str, source: Source, out: Path) -> None:
    folder = download(source)
    if not all(any(folder.glob(pattern)) for pattern in ("config.json", "preprocessor_config.json", "*.safetensors")):
        raise KeepsightError(f"{source.model} needs config.json, preprocessor_config.json and safetensors weights.")
    config = AutoConfig.from_pretrained(folder)
    if config.model_type not in DEFAULTS or config.text_config.is_encoder_decoder:
        raise KeepsightError(f"{name} is not a BLIP-2 with a decoder-only language model, nor built like SmolVLM.")
    _decoding(config.model_type, source).save(out)
    for path in {path for pattern in _FILES for path in folder.glob(pattern)}:
        shutil.copyfile(path, out / path.name)
    if source.qformer_text:
        if config.model_type != "blip-2":
            raise KeepsightError(f"{name} has no Q-Former, so it cannot have `qformer_text`.")
        qformer_text.save(source.qformer_text, config.qformer_config, out)
    vision = config.vision_config
    BackboneInfo(
        name=display_name(name),
        weights=digest(*sorted(out.glob("*.safetensors"))),
        embed_dim=vision.hidden_size,
        logit_scale=1.0,
        image_size=vision.image_size,
        patch_size=vision.patch_size * getattr(config, "scale_factor", 1),  # a connector joins patches
    ).save(out)


def _decoding(family: str, source: Source) -> Decoding:
    values = asdict(DEFAULTS[family])
    if strangers := source.decoding.keys() - values.keys():
        raise unknown("decoding setting in pipeline/backbones.yaml", min(strangers), values)
    try:
        return TypeAdapter(Decoding).validate_python(values | source.decoding)
    except ValidationError as error:
        fault = error.errors()[0]
        raise KeepsightError(f"pipeline/backbones.yaml: decoding `{fault['loc'][0]}`: {fault['msg']}.") from error
