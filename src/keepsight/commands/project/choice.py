"""What a user asked `keepsight use` or `keepsight.run` for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from keepsight.data.readers.listing import nfc
from keepsight.errors import KeepsightError, unknown
from keepsight.params import MOST_TASKS, Params


@dataclass(frozen=True)
class Choice:
    preset: str | None = None
    values: Mapping[str, Any] = field(default_factory=dict)  # params that are simply set
    downstream: str | None = None
    upstream: Sequence[str] | None = None
    without: Sequence[str] = ()
    tasks: int | None = None  # of the downstream set; each appended dataset adds one
    append: Sequence[str] = ()
    bindings: Sequence[str] = ()
    edit: Mapping[str, Any] = field(default_factory=dict)  # as in params.yaml, but `correct` is a file
    new_classes: Sequence[str] = ()  # ids in the appended datasets
    same_classes: Sequence[str] = ()  # as ID=CLASS
    skipped_classes: Sequence[str] = ()
    moved: str | None = None  # what becomes of known photos that are appended under another class
    undo: bool = False
    start_over: bool = False  # without the appends and edits so far
    may_repeat: bool = False  # a change that has just been made is passed over, so that a call can be made again


_LOWER_CASE = (
    "tagging",
    "method",
    "scored_on",
    "score_after",
    "tuning",
    "precision",
    "preparation",
    "appending",
    "moved",
)
_MATCHING = ("new_class", "same_class", "skip_class", "moved")
_ZERO_FOR_NONE = ("shots", "test_shots", "upstream_budget", "image_size", "micro_batch")
_OWN_OPTIONS = ("preset", "without", "append", "bind", "correct", "merge", "rename", "remove", "undo", "start_over")


def choice_of(options: Mapping[str, Any]) -> Choice:
    """From the options of `keepsight use`, as typed or as Python values. Any other param may be given too."""
    values = {key: value for key, value in options.items() if value is not None}
    known = {*_OWN_OPTIONS, *_MATCHING, *Params.model_fields} - {"appended", "changes", "matches"}
    for key in values.keys() - known:
        raise unknown("option", key, sorted(known))
    if "tasks" in values and not (isinstance(values["tasks"], int) and 1 <= values["tasks"] <= MOST_TASKS):
        raise KeepsightError(f"`tasks` must be a number from 1 to {MOST_TASKS}.")
    values |= {key: str(values[key]).lower() for key in _LOWER_CASE if key in values}
    values |= {key: values[key] or None for key in _ZERO_FOR_NONE if key in values}
    values |= {key: _items(values[key]) for key in ("unlabelled", "strangers") if key in values}
    if isinstance(ends := values.get("value_range"), list | tuple):
        values["value_range"] = list(ends) if any(ends) else None
    if isinstance(order := values.get("order"), str):
        listed = [int(item) if item.isdecimal() else item for item in _items(order)]
        values["order"] = listed if "," in order else order.lower()
    bind = values.pop("bind", None) or values.pop("bindings", ())
    upstream, same = values.pop("upstream", None), values.pop("same_class", ())
    if isinstance(same, Mapping):
        same = [f"{class_id}={known}" for class_id, known in same.items()]
    if values.get("moved", "keep") not in ("relabel", "keep"):
        raise unknown("choice for moved photos", values["moved"], ["relabel", "keep"])
    return Choice(
        preset=values.pop("preset", None),
        downstream=values.pop("downstream", None),
        upstream=None if upstream is None else _items(upstream),
        without=_items(values.pop("without", ())),
        tasks=values.pop("tasks", None),
        append=_items(values.pop("append", ())),
        bindings=[f"{key} = {one!r}" for key, one in bind.items()] if isinstance(bind, Mapping) else _listed(bind),
        edit={
            "correct": values.pop("correct", None),
            **{key: _pairs(key, values.pop(key, ())) for key in ("merge", "rename")},
            "remove": list(map(nfc, _listed(values.pop("remove", ())))),
        },
        new_classes=list(map(nfc, _listed(values.pop("new_class", ())))),
        same_classes=list(map(nfc, _listed(same))),
        skipped_classes=list(map(nfc, _listed(values.pop("skip_class", ())))),
        moved=values.pop("moved", None),
        undo=bool(values.pop("undo", False)),
        start_over=bool(values.pop("start_over", False)),
        values=values,
    )


def _pairs(option: str, given: Any) -> list[list[str]]:
    """From a dict, or from one pair."""
    pairs = list(given.items()) if isinstance(given, Mapping) else [_listed(given)] if given else []
    if any(len(pair) != 2 for pair in pairs):
        raise KeepsightError(f"`{option}` takes two class names, or a dict from the first to the second.")
    return [[nfc(str(name).strip()) for name in pair] for pair in pairs]


def _listed(given: Any) -> list[str]:
    return [str(one) for one in given] if isinstance(given, list | tuple) else [str(given)]


def _items(given: Any) -> list[str]:
    return [item.strip() for one in _listed(given) for item in one.split(",") if item.strip()]
