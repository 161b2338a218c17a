"""The commands that keep a classifier alive."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from keepsight.commands.options import reading
from keepsight.errors import KeepsightError

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
SameClass = Annotated[list[str] | None, Option(metavar="ID=CLASS", help="A class that is a known one.")]
SkipClass = Annotated[list[str] | None, Option(metavar="ID", help="A class to leave out.")]


def teach(
    context: typer.Context,
    path: Annotated[
        Path | None, Argument(help="A folder, archive or table of photos, or a review's decisions.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and stop.")] = False,
    undo: Annotated[bool, Option("--undo", help="Take back the last change, and run.")] = False,
    backbone: Annotated[str | None, Option(help="For the first model, in place of the preset's.")] = None,
    new_class: Annotated[list[str] | None, Option(metavar="ID", help="A class that is a new one.")] = None,
    same_class: SameClass = None,
    skip_class: SkipClass = None,
    moved: Annotated[str | None, Option(help="relabel or keep all known photos that have another label.")] = None,
    names: reading.Names = None,
    label_column: reading.LabelColumn = None,
    kind: reading.Kind = None,
    resplit: reading.Resplit = False,
    skip_broken: reading.SkipBroken = False,
    layout: reading.Layout = None,
    read: reading.Read = None,
    class_level: reading.ClassLevel = None,
    zip_encoding: reading.ZipEncoding = None,
    unlabelled: reading.Unlabelled = None,
    keep_class: reading.KeepClass = None,
    untagged: reading.Untagged = None,
    unchecked: reading.Unchecked = None,
    separator: reading.Separator = None,
    group_column: reading.GroupColumn = None,
    group_level: reading.GroupLevel = None,
    no_groups: reading.NoGroups = False,
) -> None:
    """Learn new photos, new classes and corrections, and say how the accuracy moved."""
    from keepsight.commands import teach
    from keepsight.commands.project.choice import choice_of
    from keepsight.commands.project.tools import find_project
    from keepsight.data.ingest import Choices

    if undo == bool(path) or (undo and dry_run):
        raise KeepsightError("Give either the PATH of what to teach, or --undo alone.")
    if path is None:
        teach.undo(find_project())
        return
    words = {key: context.params[key] for key in ("backbone", "new_class", "same_class", "skip_class", "moved")}
    choices = Choices(names, resplit=resplit, skip_broken=skip_broken, no_groups=no_groups)
    options = reading.options_of(context.params)
    teach.teach(find_project(), teach.Request(path, options, choices, choice_of(words), dry_run))


def status(as_json: AsJson = False) -> None:
    """List the model's classes and its history, and the changes that have not run."""
    from keepsight.commands import status
    from keepsight.commands.project.tools import find_project

    found = status.status(find_project())
    print(json.dumps(found) if as_json else status.described(found))


def evaluate(
    context: typer.Context,
    path: Annotated[Path, Argument(help="Labelled photos, in any layout that `add` reads.")],
    model: Annotated[Path | None, Option(metavar="DIR", help="An export; by default this project's last run.")] = None,
    against: Annotated[Path | None, Option(metavar="DIR", help="An earlier export to compare with.")] = None,
    as_json: AsJson = False,
    min_accuracy: Annotated[float | None, Option(metavar="PERCENT", help="Exit with 3 below this.")] = None,
    min_f1: Annotated[float | None, Option(metavar="PERCENT", help="Likewise, for tags.")] = None,
    min_class_precision: Annotated[float | None, Option(metavar="PERCENT", help="Likewise, for each class.")] = None,
    min_class_recall: Annotated[float | None, Option(metavar="PERCENT", help="Likewise, for each class.")] = None,
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="Exit with 3 if the accuracy, or F1 of tags, falls by more.")
    ] = None,
    trust_code: Annotated[bool, Option("--trust-code", help="Let an export run its own Python.")] = False,
    same_class: SameClass = None,
    skip_class: SkipClass = None,
    names: reading.Names = None,
    label_column: reading.LabelColumn = None,
    kind: reading.Kind = None,
    skip_broken: reading.SkipBroken = False,
    layout: reading.Layout = None,
    read: reading.Read = None,
    class_level: reading.ClassLevel = None,
    zip_encoding: reading.ZipEncoding = None,
    unlabelled: reading.Unlabelled = None,
    keep_class: reading.KeepClass = None,
    untagged: reading.Untagged = None,
    unchecked: reading.Unchecked = None,
    separator: reading.Separator = None,
    group_column: reading.GroupColumn = None,
    group_level: reading.GroupLevel = None,
    no_groups: reading.NoGroups = False,
) -> None:
    """Score a model on labelled photos that it has not learned."""
    from keepsight.commands import evaluate
    from keepsight.commands.evaluation import bars, wording
    from keepsight.commands.project.choice import choice_of
    from keepsight.data.ingest import Choices

    request = evaluate.Request(
        path,
        model,
        against,
        trust_code,
        bars.Bars(min_accuracy, min_f1, min_class_precision, min_class_recall, max_drop),
        reading.options_of(context.params),
        Choices(names, skip_broken=skip_broken, no_groups=no_groups),
        choice_of({"same_class": same_class, "skip_class": skip_class}),
    )
    found = evaluate.evaluate(request)
    print(json.dumps(found) if as_json else wording.described(found))
    if found["missed"]:
        raise typer.Exit(bars.MISSED)


COMMANDS = (teach, status, evaluate)
