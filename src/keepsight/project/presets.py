"""Named sets of params, from pipeline/presets/."""

from typing import Any

import yaml

from keepsight.data.catalogue import Catalogue
from keepsight.errors import unknown
from keepsight.layout import Layout
from keepsight.params import RESOURCES, Params, chain


def read_presets(layout: Layout) -> dict[str, dict[str, Any]]:
    files = sorted((layout.pipeline / "presets").glob("*.yaml"))
    return {name: preset for path in files for name, preset in yaml.safe_load(path.read_bytes()).items()}


def preset_values(layout: Layout, name: str) -> dict[str, Any]:
    """Every param but the machine's precision and resources, and the backbone only if the preset names one."""
    presets, catalogue = read_presets(layout), Catalogue(layout.pipeline)
    preset = presets.get(name.lower()) or presets.get(catalogue.canonical(name))
    if preset is None:
        raise unknown("preset", name, presets)
    values = {
        key: value for key, value in defaults().items() if key not in ("backbone", "precision", *RESOURCES)
    } | preset
    values["tasks"] = chain(preset["tasks"])
    if "upstream" not in preset:
        values["upstream"] = [other for other in catalogue.pool(values["pool"]) if other != values["downstream"]]
    return values


def defaults() -> dict[str, Any]:
    return {key: field.get_default() for key, field in Params.model_fields.items() if not field.is_required()}
