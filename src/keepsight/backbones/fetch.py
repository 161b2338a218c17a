"""Get a backbone's weights, and save them as a folder that loads offline."""

import logging
from pathlib import Path
from typing import Any

import open_clip
from huggingface_hub import hf_hub_download
from open_clip.hf_model import HFTextEncoder
from open_clip.pretrained import download_pretrained_from_hf
from safetensors.torch import save_file

from keepsight.artifacts.backbone_info import CONFIG_FILE, WEIGHTS_FILE, BackboneInfo
from keepsight.artifacts.storage import digest, read_json, write_json
from keepsight.backbones import plain_vit, stitched
from keepsight.backbones.generative import fetch as generative
from keepsight.backbones.loading import load_model
from keepsight.backbones.names import Source, display_name
from keepsight.errors import KeepsightError, unknown


class WeightsUnavailableError(KeepsightError):
    """The hub refused the weights, or could not be reached."""


def check_name(source: Source) -> None:
    """Refuse an unknown architecture or tag, and weights that were trained with another activation."""
    if source.kind == "timm":
        plain_vit.check_name(source.model)
    if source.kind != "open_clip" or source.weights is None:
        return
    config = open_clip.get_model_config(source.model)
    if config is None:
        raise unknown("open_clip architecture", source.model, open_clip.list_models())
    weights = open_clip.get_pretrained_cfg(source.model, source.weights)
    if not weights:
        raise unknown(f"tag of {source.model}", source.weights, open_clip.list_pretrained_tags_by_model(source.model))
    quick = weights.get("quick_gelu", False)
    if quick != config.get("quick_gelu", False):
        right = source.model.removesuffix("-quickgelu") + ("-quickgelu" if quick else "")
        raise KeepsightError(
            f"The {source.weights} weights were trained with {'QuickGELU' if quick else 'GELU'}, which "
            f"{source.model} does not use. Set the backbone to {right}:{source.weights}."
        )


def download(name: str, source: Source) -> None:
    """Bring the weights into the hub's local cache."""
    check_name(source)
    try:
        if source.kind == "stitched":
            stitched.download(source.model)
            stitched.download(str(source.weights))
        elif source.generates:
            generative.download(source)
        elif source.kind == "timm":
            plain_vit.PlainVit(source.model)
        elif source.weights:
            open_clip.download_pretrained(open_clip.get_pretrained_cfg(source.model, source.weights))
        elif source.model.startswith("hf-hub:"):
            download_pretrained_from_hf(source.model.removeprefix("hf-hub:"))
    except (OSError, ValueError) as error:
        raise WeightsUnavailableError(
            f"The hub did not give the weights of {name}. Check the name and the connection, and run the command "
            "again. For weights that you already have, see `local-dir:` in docs/backbones.md."
        ) from error


def save_backbone(name: str, source: Source, out: Path) -> None:
    download(name, source)
    out.mkdir(parents=True, exist_ok=True)
    if source.generates:
        generative.save(name, source, out)
        return
    model: Any
    if source.kind == "timm":
        model, weights = plain_vit.save(source.model, out), out / plain_vit.WEIGHTS_FILE
    else:
        if source.kind == "stitched":
            model, config = stitched.build(source.model, str(source.weights), out)
        else:
            model, config = _open_clip_model(source, out)
        weights = out / WEIGHTS_FILE
        # Copies, because safetensors refuses tensors that share memory.
        save_file({key: value.contiguous().clone() for key, value in model.state_dict().items()}, weights)
        write_json(out / CONFIG_FILE, config)
    size = model.visual.image_size
    BackboneInfo(
        name=display_name(name),
        weights=digest(weights),
        embed_dim=model.embed_dim,
        logit_scale=model.logit_scale.exp().item(),
        image_size=size if isinstance(size, int) else size[0],
        patch_size=getattr(model.visual, "patch_size", [None])[0],
        has_text=source.has_text,
    ).save(out)


def _open_clip_model(source: Source, out: Path) -> tuple[Any, dict[str, Any]]:
    scheme, _, place = source.model.partition(":")
    logging.getLogger("open_clip").setLevel(logging.ERROR)
    try:
        if scheme == "local-dir":
            config = read_json(Path(place) / CONFIG_FILE)["model_cfg"]
            model = load_model(Path(place))
        else:
            if scheme == "hf-hub":
                config = read_json(Path(hf_hub_download(place, CONFIG_FILE)))["model_cfg"]
            else:
                config = open_clip.get_model_config(source.model)
            model = open_clip.create_model(
                source.model, source.weights, force_custom_text=True, require_pretrained=True
            )
    except RuntimeError as error:
        raise KeepsightError(f"open_clip cannot load {source.model}: {str(error).splitlines()[0]}") from error
    tokenizer = open_clip.get_tokenizer(source.model)
    if hasattr(tokenizer, "save_pretrained"):
        tokenizer.save_pretrained(out)
    if isinstance(model.text, HFTextEncoder):
        model.text.config.save_pretrained(out)
    # The weights are saved with the text tower as a module of its own.
    return model, {"model_cfg": {**config, "custom_text": True}, "preprocess_cfg": model.visual.preprocess_cfg}
