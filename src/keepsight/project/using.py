"""`keepsight use`: check a choice, and write it into `params.yaml`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from keepsight.backbones.device import native_precision
from keepsight.backbones.names import resolve
from keepsight.data.catalogue import Catalogue
from keepsight.data.store import stored_names
from keepsight.errors import KeepsightError, brief
from keepsight.layout import Layout
from keepsight.learning import lifecycle
from keepsight.params import Params, chain, read_document, validate
from keepsight.project import checks, params_file, pinned, presets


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


def use(layout: Layout, choice: Choice) -> str:
    """Returns what will run. Nothing is written unless all of it is valid."""
    if not stored_names(layout.data):
        pinned.put_in_place(layout)
    values = presets.defaults() | dict(read_document(layout.params))
    remarks: list[str] = []
    catalogue = layout.pipeline / "backbones.yaml"
    # Once there are results, only a preset changes their precision.
    if choice.preset or not (layout.root / "dvc.lock").exists():
        values["precision"] = native_precision()
    if choice.preset:
        values |= presets.preset_values(layout, choice.preset)
    if choice.values.get("method", values["method"]) != values["method"] and values["bindings"]:
        remarks.append(f"Dropped the bindings of {values['method']}: {brief(values['bindings'])}.")
        values["bindings"] = []
    _choose_datasets(values, choice, Catalogue(layout.pipeline), remarks)
    values |= choice.values
    if choice.bindings:
        values["bindings"] = list({_setting(one): one for one in (*values["bindings"], *choice.bindings)}.values())
    if not resolve(str(values["backbone"]), catalogue).has_text and values["upstream"] and not choice.upstream:
        remarks.append(f"Dropped the upstream sets: {values['backbone']} has no text tower.")
        values |= {"upstream": [], "pool": None}

    params = validate(values)
    missing = checks.missing_datasets(layout, params)
    sys.path.append(str(layout.root / "src"))  # where the stages find a user's own method
    lifecycle.describe(
        layout.root, params.method, params.tuning, params.bindings, **checks.check_params(layout, params)
    )
    if "backbone" in choice.values:
        from keepsight.backbones.fetch import check_name  # imports open_clip, which takes seconds

        check_name(resolve(params.backbone, catalogue))
    params_file.update(layout.params, params.model_dump())
    remarks += [f"{name} is not in data/ yet: {advice}." for name, advice in missing.items()]
    if missing.keys() & set(params.upstream):
        remarks.append("To leave upstream sets out: `keepsight use --without A,B`.")
    return "\n".join([_describe(params), *remarks, *([] if missing else ["Run it with `dvc repro`."])])


def _choose_datasets(values: dict[str, Any], choice: Choice, catalogue: Catalogue, remarks: list[str]) -> None:
    def names(spellings: Sequence[str]) -> list[str]:
        return [catalogue.canonical(spelling) for spelling in spellings]

    if not all(isinstance(values.get(key), list) for key in ("appended", "upstream", "bindings")):
        validate(values)
    current = values.get("tasks")
    tasks = choice.tasks or (len(current) - len(values["appended"]) if isinstance(current, list) else current)
    if choice.downstream and (name := catalogue.canonical(choice.downstream)) != values.get("downstream"):
        # These describe the classes of the dataset that is being replaced.
        values |= {"downstream": name, "appended": [], "classes": None, "base": 0}
        if isinstance(values["order"], list):
            values["order"] = "label"
    values["appended"] = [*values["appended"], *names(choice.append)]
    if isinstance(tasks, int):
        values["tasks"] = chain(tasks + len(values["appended"]))

    if choice.upstream is not None:
        values["upstream"] = names(choice.upstream)
    elif learned := [name for name in (values.get("downstream"), *values["appended"]) if name in values["upstream"]]:
        remarks.append(f"Took {brief(learned)} out of the upstream sets, since it is now learned.")
        values["upstream"] = [name for name in values["upstream"] if name not in learned]
    dropped = names(choice.without)
    if strangers := [name for name in dropped if name not in values["upstream"]]:
        raise KeepsightError(f"{brief(strangers)} is not among the upstream sets: {brief(values['upstream'])}.")
    values["upstream"] = [name for name in values["upstream"] if name not in dropped]


def _setting(binding: str) -> str:
    """A later binding of a setting replaces the earlier one."""
    return str(binding).partition("=")[0].strip().rpartition(".")[2]


def _describe(params: Params) -> str:
    def count(value: int | None) -> str:
        return "all" if value is None else str(value)

    bindings = f" with {'; '.join(params.bindings)}" if params.bindings else ""
    size = f"{params.image_size} px" if params.image_size else "its own image size"
    return (
        f"Method:     {params.method}, {params.tuning} tuning{bindings}, seed {params.seed}\n"
        f"Backbone:   {params.backbone}, {size}, {params.precision}\n"
        f"Downstream: {' + '.join(params.learned)} in {len(params.tasks)} task(s), "
        f"{count(params.shots)} training and {count(params.test_shots)} {params.scored_on} images a class\n"
        f"Upstream:   {brief(params.upstream) or 'none, so there will be no SCR'}"
    )
