"""The commands that bring data into a project."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from keepsight.commands.options import reading


def add(
    context: Context,
    name: Annotated[str, Argument(help="A name of your own, or one that `keepsight datasets` lists.")],
    path: Annotated[Path | None, Argument(help="A folder, archive or table. Without it, download.")] = None,
    names: reading.Names = None,
    templates: Annotated[Path | None, Option(help="Zero-shot prompts, one a line, with {} for the name.")] = None,
    label_column: reading.LabelColumn = None,
    kind: reading.Kind = None,
    topics: Annotated[
        Path | None, Option(help="For texts: lines of `topic: word, word`, or an `image,topic` table.")
    ] = None,
    resplit: reading.Resplit = False,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The seed of a split that is made here.")] = 0,
    test_only: Annotated[bool, Option("--test-only", help="Keep only what an upstream set needs.")] = False,
    skip_broken: reading.SkipBroken = False,
    replace: Annotated[bool, Option("--replace", help="Overwrite a dataset of this name.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what is understood, and store nothing.")] = False,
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
    no_classes: Annotated[
        bool, Option("--no-classes", help="Take all images as plain photos, such as an inbox.")
    ] = False,
) -> None:
    """Check a dataset, store it under data/, and update data.dvc."""
    from keepsight.commands.add import Request, add
    from keepsight.commands.project.tools import find_project
    from keepsight.data.ingest import Choices

    choices = Choices(names, templates, resplit, skip_broken, seed, no_classes=no_classes)
    options = reading.options_of(context.params)
    print(
        add(
            find_project(),
            Request(name, path, choices, label_column, test_only, replace, kind, topics, options, dry_run),
        )
    )


def fetch(
    preset: Annotated[str | None, Argument(help="A preset's name. Without it, the present params.")] = None,
    without: Annotated[str, Option(metavar="A,B", help="Upstream sets to leave out.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Say what is missing, and fetch nothing.")] = False,
) -> None:
    """Say which datasets and weights a preset lacks and how large they are, then download them."""
    from keepsight.commands.fetch import fetch
    from keepsight.commands.project.tools import find_project

    fetch(find_project(), preset, [name.strip() for name in without.split(",") if name.strip()], dry_run)


def datasets() -> None:
    """List the catalogue, and the datasets that are in data/."""
    from keepsight.commands.datasets import inventory
    from keepsight.commands.project.tools import find_project

    print(inventory(find_project()))


COMMANDS = (add, fetch, datasets)
