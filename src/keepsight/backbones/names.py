"""From the name in `params.yaml` to the place where the weights come from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from keepsight.errors import KeepsightError, unknown

DEFAULT = "clip-vit-b32"
SMALL_CAPTIONER = "smolvlm-256m"


@dataclass(frozen=True)
class Source:
    """`model` and `weights` are open_clip's name and tag, a stitched model's two towers, or another library's name."""

    kind: Literal["open_clip", "stitched", "timm", "transformers"]
    model: str
    weights: str | None = None
    patch_size: int | None = None  # lets `image_size` be checked before the download
    decoding: dict[str, Any] = field(default_factory=dict)  # changes to a generative model's `Decoding`
    image_size: int | None = None  # its own, where a preset names that
    qformer_text: str | None = None  # a BERT, whose layers let a BLIP-2's Q-Former read text

    @property
    def generates(self) -> bool:
        return self.kind == "transformers"

    @property
    def has_text(self) -> bool:
        return self.kind != "timm"


def resolve(name: str, catalogue: Path) -> Source:
    entries = yaml.safe_load(catalogue.read_bytes())
    if name in entries:
        return Source(**entries[name])
    prefix, _, rest = name.partition(":")
    if not rest:
        hint = "Or name ARCHITECTURE:TAG, hf-hub:REPO and local-dir:FOLDER, timm:NAME and transformers:REPO."
        raise KeepsightError(f"{unknown('backbone', name, entries)} {hint}")
    if prefix == "timm":
        return Source("timm", rest)
    if prefix == "transformers":
        return Source("transformers", rest.removeprefix("local-dir:"))
    if prefix == "local-dir" and not (Path(rest) / "open_clip_config.json").is_file():
        raise KeepsightError(f"Backbone folder {rest} has no open_clip_config.json. Name the folder that holds it.")
    return Source("open_clip", name) if prefix in ("hf-hub", "local-dir") else Source("open_clip", prefix, rest)


def display_name(name: str) -> str:
    """The name as results give it: without the path of this machine."""
    start, scheme, folder = name.partition("local-dir:")
    return start + scheme + Path(folder).name
