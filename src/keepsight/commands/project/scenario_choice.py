"""The scenario that a choice of data leads to, and the backbone that serves it."""

from pathlib import Path
from typing import Any

from keepsight.artifacts.checkpoint import AUTO, PAPER, SMALL
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card, stored_names
from keepsight.backbones.names import DEFAULT, SMALL_CAPTIONER, resolve
from keepsight.commands.project.choice import Choice
from keepsight.errors import KeepsightError
from keepsight.params import SCENARIOS
from keepsight.scenarios.choice import scenario_for, scenario_named


def follow_data(layout: Layout, values: dict[str, Any], choice: Choice, remarks: list[str]) -> None:
    """The downstream set's kind decides the scenario. Drop what belongs to the one that is left."""
    kinds = {name: Card.load(layout.data / name).kind for name in stored_names(layout.data)}
    kind = kinds.get(str(values.get("downstream")))
    if kind is None or (scenario := scenario_for(kind)) == values["scenario"]:
        return
    if choice.preset and values["tuning"] != AUTO:  # a preset for one's own data serves whatever it is
        raise KeepsightError(
            f"{choice.preset} is a {values['scenario']} preset, and {values['downstream']} holds {kind} data. "
            "Leave the preset out, or take `classifier`."
        )
    from keepsight.learning.configuration import method_files  # imports torch

    entered = scenario_named(scenario)
    values |= {"scenario": scenario, "bindings": [], "pool": None, "score_after": "every"}
    values |= {"settings": {}, "prompts": "dataset"}
    if values["tuning"] not in (PAPER, SMALL):  # any other has its files in the scenario that is left
        values["tuning"] = AUTO
    if values["method"] not in method_files(layout.root / "gin", scenario):
        values["method"] = entered.default_method
    if choice.upstream is None:
        values["upstream"] = [
            name for name in values["upstream"] if kinds.get(name, "single-label") in entered.upstream
        ]
        for name in entered.default_upstream:
            if name not in kinds:
                remarks.append(
                    f"For an upstream set, run `keepsight add {name}` and `keepsight use --upstream {name}`."
                )
            else:
                values["upstream"].append(name)
    remarks.append(f"Changed to the {scenario} scenario, since {values['downstream']} holds {kind} data.")


def follow_scenario(values: dict[str, Any], choice: Choice, catalogue: Path, remarks: list[str]) -> None:
    """A backbone that classifies cannot write text, and the other way round.

    An image size stays with a new backbone, unless it was the old one's own, or the new one writes text.
    """
    generates = values["scenario"] in SCENARIOS and scenario_named(values["scenario"]).generates
    before = values["backbone"]
    if "backbone" not in choice.values and resolve(str(before), catalogue).generates != generates:
        values["backbone"] = SMALL_CAPTIONER if generates else DEFAULT
        remarks.append(f"Changed the backbone to {values['backbone']}, which serves this scenario.")
    own_size = values["image_size"] == _own_size(str(before), catalogue)
    if (generates or own_size or choice.preset) and choice.values.get("backbone", values["backbone"]) != before:
        values["image_size"] = None


def _own_size(backbone: str, catalogue: Path) -> int | None:
    try:
        return resolve(backbone, catalogue).image_size
    except KeepsightError:  # a mistyped name, which the user may be replacing just now
        return None
