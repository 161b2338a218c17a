"""What each scenario takes, for the checks that come before any work."""

from dataclasses import dataclass

from keepsight.data.store import Kind
from keepsight.params import Scenario


@dataclass(frozen=True)
class Traits:
    learns: tuple[Kind, ...]
    upstream: tuple[Kind, ...]
    method: str  # the one that `keepsight use` turns to when it enters the scenario
    generates: bool = False  # whether its backbone writes text


TRAITS: dict[Scenario, Traits] = {
    "class_incremental": Traits(("single-label",), ("single-label",), "dfa-moe"),
    "multi_label": Traits(("multi-label",), ("single-label", "multi-label"), "declip"),
    "generation": Traits(("captions", "questions"), (), "eca", generates=True),
}


def scenario_for(kind: Kind) -> Scenario:
    return next(scenario for scenario, traits in TRAITS.items() if kind in traits.learns)
