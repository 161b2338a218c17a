"""Named sets of params, from pipeline/presets/."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yaml import YAMLError

from keepsight import yaml_reader
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import stored_names
from keepsight.data.catalogue import Catalogue
from keepsight.distributed.machine import fastest_precision, native_precision
from keepsight.errors import KeepsightError, unknown
from keepsight.params import MOST_TASKS, RESOURCES, Params, chain, validate
from keepsight.pipeline import release


def read_presets(layout: Layout) -> dict[str, dict[str, Any]]:
    files = sorted((layout.pipeline / "presets").glob("*.yaml"))
    presets = {}
    for path in files:
        presets.update(_read_file(path))
    return presets


def _read_file(path: Path) -> dict[str, dict[str, Any]]:
    place = f"pipeline/presets/{path.name}"
    try:
        found = yaml_reader.parse(path.read_bytes()) or {}
    except YAMLError as error:
        raise KeepsightError(yaml_reader.explained(error, place)) from error
    if not isinstance(found, dict) or not all(isinstance(preset, dict) for preset in found.values()):
        raise KeepsightError(f"{place} must hold names of presets, each with its `key: value` lines indented below.")
    for name, preset in found.items():
        if type(tasks := preset.get("tasks")) is not int or not 1 <= tasks <= MOST_TASKS:
            raise KeepsightError(f"{place}, preset {name}: `tasks` must be a number from 1 to {MOST_TASKS}.")
        if "downstream" not in preset:
            raise KeepsightError(f"{place}, preset {name}: `downstream` is missing.")
        try:
            validate(preset | {"tasks": chain(tasks)})
        except KeepsightError as error:
            reason = str(error).removeprefix("params.yaml: ").replace(" in params.yaml", "")
            raise KeepsightError(f"{place}, preset {name}: {reason}") from error
    return {str(name): preset for name, preset in found.items()}


def preset_values(layout: Layout, name: str) -> dict[str, Any]:
    """Every param but the machine's resources. The backbone and the precision are there if the preset names them."""
    presets, catalogue = read_presets(layout), Catalogue(layout.pipeline)
    preset = presets.get(name.lower()) or presets.get(catalogue.canonical(name))
    if preset is None:
        raise unknown("preset", name, presets)
    values = {
        key: value for key, value in defaults().items() if key not in ("backbone", "precision", *RESOURCES)
    } | preset
    values["tasks"] = chain(preset["tasks"])
    if "upstream" not in preset:
        values["upstream"] = catalogue.pool(values["pool"], without=[values["downstream"]])
    return values


def preparation_for(layout: Layout, name: str, replaced: str, preset: str | None) -> dict[str, Any]:
    """The params for a new downstream set. It is seen whole, unless the run is a starter's or follows a paper."""
    starters = stored_names(release.starter_data(layout.root))
    changed = {} if preset else {"value_range": None}  # it described the dataset that is being replaced
    if preset:
        follows_paper = not preset.lower().startswith("starter")
    else:  # a user's own dataset may have a catalogue name, such as `pets`
        follows_paper = replaced not in starters and name in Catalogue(layout.pipeline).datasets
    if follows_paper or name in starters:
        return changed
    return {**changed, "preparation": "whole"}


def names_precision(layout: Layout, values: Mapping[str, Any]) -> bool:
    """Whether the run follows a preset that asks for its precision, as a paper's protocol may."""
    keys = ("precision", "backbone", "downstream")
    return any(all(preset.get(key) == values.get(key) for key in keys) for preset in read_presets(layout).values())


def is_the_classifiers_model(layout: Layout, values: Mapping[str, Any]) -> bool:
    """Whether the backbone and the method are those of the `classifier` preset."""
    preset = read_presets(layout).get("classifier")
    return preset is not None and all(preset.get(key) == values.get(key) for key in ("backbone", "method"))


def suited_precision(layout: Layout, values: Mapping[str, Any]) -> str:
    """For this machine. Only one model may take 8 bits, because their cost has been measured on it."""
    return fastest_precision() if is_the_classifiers_model(layout, values) else native_precision()


def protocol_bindings(layout: Layout, values: Mapping[str, Any]) -> list[str]:
    """A prompt that the run's preset prescribes. Unlike other bindings, it holds for every method."""
    prescribed = []
    for preset in read_presets(layout).values():
        if preset["downstream"] == values.get("downstream"):
            prescribed += preset.get("bindings", ())
    bindings = values["bindings"]
    return [binding for binding in bindings if binding in prescribed and binding.startswith("prompt_template")]


def starter_limits(layout: Layout, values: Mapping[str, Any]) -> list[str]:
    """The keys that still hold what a starter set to keep its own run short."""
    for name, preset in read_presets(layout).items():
        if name.startswith("starter") and preset["downstream"] == values.get("downstream"):
            return [key for key in ("shots", "test_shots", "tuning") if key in preset and values[key] == preset[key]]
    return []


def learns_only_starters(layout: Layout, params: Params) -> bool:
    return not params.edits and set(params.learned) <= set(stored_names(release.starter_data(layout.root)))


def starter_backbones(layout: Layout) -> set[str | None]:
    return {preset.get("backbone") for name, preset in read_presets(layout).items() if name.startswith("starter")}


def defaults() -> dict[str, Any]:
    return {key: field.get_default() for key, field in Params.model_fields.items() if not field.is_required()}
