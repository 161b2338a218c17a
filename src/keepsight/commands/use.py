"""`keepsight use`: check a choice, and write it into `params.yaml`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from keepsight.artifacts.checkpoint import AUTO
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import stored_names
from keepsight.backbones.names import resolve
from keepsight.commands.project import (
    appending,
    changing,
    following,
    overview,
    params_file,
    pinned,
    presets,
    scenario_choice,
    set_aside,
    task_split,
    tuning_choice,
)
from keepsight.commands.project.choice import Choice
from keepsight.commands.project.dataset_choice import WITHOUT_THEM, choose_datasets
from keepsight.commands.project.locking import commit, locked
from keepsight.commands.project.tagging import follow_tags
from keepsight.data.limits import check_task_count
from keepsight.errors import KeepsightError, brief
from keepsight.learning.own_code import OwnCode
from keepsight.params import read_document, read_values, setting_of, validate
from keepsight.pipeline import checks, local_weights, release

NEXT_STEP = "\nRun it with `keepsight run`."

Beside = Callable[[bytes], Mapping[str, bytes]]


def use(layout: Layout, choice: Choice, start: Path | None = None, beside: Beside | None = None) -> str:
    """Returns what will run. Nothing is written unless all of it is valid.

    The choice changes the project's params, or else those of the file `start`, which then take their place.
    `beside` is given the new params.yaml, and returns further files to write in the same step.
    """
    release.require_refreshed(layout.root)
    remarks: list[str] = []
    with locked(layout):
        try:
            return _use(layout, choice, start or layout.params, remarks, beside)
        except KeepsightError as error:
            if kept := [remark for remark in remarks if remark.endswith(WITHOUT_THEM)]:  # they may be the reason
                raise KeepsightError(f"{error}\n{kept[0]}") from error
            raise


def _use(layout: Layout, choice: Choice, start: Path, remarks: list[str], beside: Beside | None) -> str:
    if not stored_names(layout.data):
        pinned.put_in_place(layout)
    values = presets.defaults() | read_values(start)
    before, aside = dict(values) if start == layout.params else _present(layout), set_aside.SetAside(layout)
    if choice.undo and (restored := aside.take_back(values)):
        values |= restored
        before, choice = dict(values), replace(choice, undo=False)
        remarks.append(f"Undid the last change: brought back the {set_aside.counted(values)}, and their params.")
    starts_anew = bool(choice.preset or choice.downstream or choice.start_over)
    catalogue = layout.pipeline / "backbones.yaml"
    # Once there are results, only a preset changes their precision.
    has_results = (layout.root / "dvc.lock").exists() or (start == layout.params and layout.backbone.exists())
    keeps_precision = has_results or presets.names_precision(layout, values)
    if choice.preset:
        values |= (preset := presets.preset_values(layout, choice.preset))
        keeps_precision = "precision" in preset
    limits = [] if choice.preset else presets.starter_limits(layout, values)
    downstream_before = values.get("downstream")
    goes_on = choose_datasets(layout, values, before, choice, remarks)
    if values.get("downstream") != downstream_before:
        values |= presets.preparation_for(layout, values["downstream"], str(downstream_before), choice.preset)
    if values.get("downstream") not in stored_names(release.starter_data(layout.root)):
        _lift(limits, values, choice, remarks)
        values |= following.prompts_after(layout, values, str(downstream_before), choice)
    scenario_before = values["scenario"]
    scenario_choice.follow_data(layout, values, choice, remarks)
    if values.get("downstream") != downstream_before:
        follow_tags(values, choice, scenario_before, remarks)
    scenario_choice.follow_scenario(values, choice, catalogue, remarks)
    if choice.values.get("method", values["method"]) != values["method"]:
        kept = presets.protocol_bindings(layout, values)
        if dropped := [binding for binding in values["bindings"] if binding not in kept]:
            remarks.append(f"Dropped the bindings of {values['method']}: {brief(dropped)}.")
        values["bindings"] = kept
    values |= following.settings_after(values, choice, remarks)
    values |= choice.values
    if start == layout.params and not choice.preset and presets.is_the_classifiers_model(layout, before):
        keeps_precision |= presets.is_the_classifiers_model(layout, values)  # it was chosen for this model before
    if not (keeps_precision or "precision" in choice.values):
        values["precision"] = presets.suited_precision(layout, values)
    if choice.bindings:
        values["bindings"] = list({setting_of(one): one for one in (*values["bindings"], *choice.bindings)}.values())
    if not resolve(str(values["backbone"]), catalogue).has_text and values["upstream"] and not choice.upstream:
        remarks.append(f"Dropped the upstream sets: {values['backbone']} has no text tower.")
        values |= {"upstream": [], "pool": None}
    if is_new := values.get("downstream") != downstream_before:
        task_split.follow_classes(layout, values, choice, remarks)

    params = following.without_idle_seeds(validate(values), choice)
    check_task_count(params.task_count)
    missing = checks.missing_datasets(layout, params)
    with OwnCode(layout.root / "src").active():
        params, preview = appending.settled(layout, params, before if goes_on else {}, choice)
        params = changing.with_shared_stage(layout, params)
        facts = checks.check_params(layout, params)
        params, method = tuning_choice.fitted(layout, params, facts, choice, is_new, remarks)
    if "backbone" in choice.values and not _is_shipped(params.backbone, catalogue):
        from keepsight.backbones.fetch import check_name  # imports open_clip, which takes seconds

        check_name(resolve(params.backbone, catalogue))
    edits = [edit.model_dump(mode="json", exclude_defaults=True) for edit in params.edits]
    matches = [match.model_dump(exclude_defaults=True) for match in params.matches]
    stored = params.model_dump() | {"edits": edits, "matches": matches}
    if (starts_anew or not choice.undo) and aside.note(before, stored, starts_anew):
        remarks.append(f"Set aside the {set_aside.counted(before)}. `keepsight use --undo` brings them back.")
    said = overview.described(layout, params, method, facts.first_images, missing)
    content = params_file.updated(start, stored)
    watched = local_weights.change(layout, params.backbone)
    commit(layout, {**watched, layout.params.name: content, **aside.change(), **(beside(content) if beside else {})})
    if choice.append or choice.downstream or choice.preset:  # the notes are about the data
        remarks += [*preview, *facts.notes]
    remarks += [f"{name} is not in data/ yet: {advice}." for name, advice in missing.items()]
    if missing.keys() & set(params.upstream):
        remarks.append("To leave upstream sets out: `keepsight use --without A,B`.")
    return "\n".join([said, *remarks]) + ("" if missing else NEXT_STEP)


def _is_shipped(backbone: str, catalogue: Path) -> bool:
    """Whether it is in this release's own catalogue, with the same entry."""
    shipped = release.HOME / "pipeline" / catalogue.name
    return backbone in read_document(shipped) and resolve(backbone, shipped) == resolve(backbone, catalogue)


def _present(layout: Layout) -> dict[str, Any]:
    """The params that a choice replaces as a whole, if there are any that can be read."""
    try:
        return presets.defaults() | read_values(layout.params)
    except (FileNotFoundError, KeepsightError):
        return {}


def _lift(limits: Sequence[str], values: dict[str, Any], choice: Choice, remarks: list[str]) -> None:
    """A starter's limits are for its own data."""
    if lifted := [key for key in limits if key not in choice.values]:
        values |= {key: AUTO if key == "tuning" else None for key in lifted}
        remarks.append(f"Lifted the starter's limits on {brief(lifted)}, which were meant for its own data.")
