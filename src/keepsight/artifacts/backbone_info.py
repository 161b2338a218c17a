"""The backbone stage's output: an open_clip or timm `local-dir:` folder, and a note on what is in it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from keepsight.artifacts.storage import Format

INFO = Format("keepsight-backbone", 3)  # a backbone with one image tower still fits version 2
INFO_FILE = "backbone.json"
CONFIG_FILE = "open_clip_config.json"
WEIGHTS_FILE = "open_clip_model.safetensors"
SECOND_FOLDER = "second"  # within the backbone's folder, and of the same format


@dataclass(frozen=True)
class BackboneInfo:
    """What can be known without loading the model."""

    name: str
    weights: str  # a digest, of all towers
    embed_dim: int
    logit_scale: float
    image_size: int  # the size that the weights were trained at
    patch_size: int | None
    has_text: bool = True
    revisions: dict[str, str] = field(default_factory=dict)  # the commit of each repository that it came from
    # Changes to a timm model's `preprocess_cfg`. A folder of version 1 has none, and so answers as it always did.
    resizing: dict[str, Any] = field(default_factory=dict)
    second_width: int = 0  # of a second image tower, or 0 if there is none

    def save(self, folder: Path) -> None:
        content = asdict(self)
        if not self.second_width:
            del content["second_width"]
        INFO.write(folder / INFO_FILE, content, version=3 if self.second_width else 2)

    @classmethod
    def load(cls, folder: Path) -> "BackboneInfo":
        return cls(**INFO.read(folder / INFO_FILE))
