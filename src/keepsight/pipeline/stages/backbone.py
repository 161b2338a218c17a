"""Fetch the pretrained model, and save it as a folder that loads offline."""

from pathlib import Path

from keepsight.artifacts.layout import Layout
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import resolve
from keepsight.params import Params
from keepsight.pipeline import local_weights
from keepsight.pipeline.fingerprints import Fingerprints


def backbone(layout: Layout, params: Params) -> None:
    source = resolve(params.backbone, layout.pipeline / "backbones.yaml")
    local_weights.require_watched(layout, source)

    def hash_early(file: Path) -> None:
        """The stage's origin will need it."""
        Fingerprints(layout).of(file.relative_to(layout.root).as_posix())

    save_backbone(params.backbone, source, layout.backbone, hash_early)
