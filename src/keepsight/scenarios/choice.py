"""The three scenarios, by name."""

from keepsight import params
from keepsight.artifacts.store import Kind
from keepsight.scenarios.class_incremental.scenario import ClassIncremental
from keepsight.scenarios.generation.scenario import Generation
from keepsight.scenarios.multi_label.scenario import MultiLabel
from keepsight.scenarios.protocol import Scenario

_BY_NAME: dict[params.Scenario, Scenario] = {
    "class_incremental": ClassIncremental(),
    "multi_label": MultiLabel(),
    "generation": Generation(),
}


def scenario_named(name: params.Scenario) -> Scenario:
    """Call its methods on this call's result, or on a variable called `scenario`: the import walk looks for those."""
    return _BY_NAME[name]


def scenario_for(kind: Kind) -> params.Scenario:
    return next(name for name, one in _BY_NAME.items() if kind in one.learns)
