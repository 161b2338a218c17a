"""A run's tasks one after another, each as the parts of the plan that it adds or changes."""

from collections.abc import Callable, Iterator, Mapping

from keepsight.artifacts.store import Card
from keepsight.data.history import Contents, History
from keepsight.data.tag_history import TagHistory
from keepsight.params import Params
from keepsight.scenarios.parts import planning


def histories(
    params: Params, cards: Mapping[str, Card], contents: Callable[[str], Contents]
) -> Iterator[tuple[History, int]]:
    """The history after each task, and the position of the first part that the task has changed."""
    kind = TagHistory if params.fits_thresholds else History
    history = kind({name: contents(name) for name in params.learned}, params.matches)
    for number, (dataset, labels) in enumerate(planning.assign(planning.curriculum(params), cards), 1):
        updates = params.appending == "update" and dataset != params.downstream
        edits = [edit for edit in params.edits if edit.after == dataset and number >= params.downstream_tasks]
        start = history.add(dataset, labels, updates)
        if edits and edits[0].with_append and history.split_off(edits[0]):
            start = 0
        yield history, start
        for edit in edits:
            history.apply(edit)
            yield history, 0
