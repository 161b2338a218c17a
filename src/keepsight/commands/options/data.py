"""The commands that bring data into a project."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from keepsight.data.readers import Layout


def add(
    name: Annotated[str, Argument(help="A name of your own, or one that `keepsight datasets` lists.")],
    path: Annotated[Path | None, Argument(help="A folder, archive or table. Without it, download.")] = None,
    names: Annotated[Path | None, Option(help="Class names: one a line, lines of `id name`, a table or JSON.")] = None,
    templates: Annotated[Path | None, Option(help="Zero-shot prompts, one a line, with {} for the name.")] = None,
    label_column: Annotated[str | None, Option(help="The label's column in a table or Parquet file.")] = None,
    kind: Annotated[
        Literal["single-label", "multi-label", "captions", "questions"] | None,
        Option(case_sensitive=False, help="What the data holds, where its files leave that open."),
    ] = None,
    topics: Annotated[
        Path | None, Option(help="For texts: lines of `topic: word, word`, or an `image,topic` table.")
    ] = None,
    resplit: Annotated[bool, Option("--resplit", help="Pool all images, and make a seeded split.")] = False,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The seed of a split that is made here.")] = 0,
    test_only: Annotated[bool, Option("--test-only", help="Keep only what an upstream set needs.")] = False,
    skip_broken: Annotated[bool, Option("--skip-broken", help="Drop images that cannot be read.")] = False,
    replace: Annotated[bool, Option("--replace", help="Overwrite a dataset of this name.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what is understood, and store nothing.")] = False,
    layout: Annotated[
        Layout | None,
        Option(case_sensitive=False, metavar="NAME", help="Which reading to take, such as folders or table."),
    ] = None,
    read: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Read only these tables, lists or annotations.")
    ] = None,
    class_level: Annotated[int | None, Option(min=1, help="Which level of nested folders holds the classes.")] = None,
    zip_encoding: Annotated[str | None, Option(help="The code page of the names in a zip, such as cp850.")] = None,
    unlabelled: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label that stands for no label, such as unknown.")
    ] = None,
    keep_class: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label that is a class as it is spelt, such as none.")
    ] = None,
    untagged: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label that says an image has no tag, such as background.")
    ] = None,
    unchecked: Annotated[
        list[str] | None, Option(metavar="FLAG", help="The flag that means not checked: -1, 0, empty or none.")
    ] = None,
    separator: Annotated[
        list[str] | None, Option(metavar="TEXT", help="What stands between the tags of a cell, such as and.")
    ] = None,
    group_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that says which images belong together, or none.")
    ] = None,
    group_level: Annotated[
        int | None, Option(min=0, help="The level of folders whose images belong together, or 0 for none.")
    ] = None,
    no_groups: Annotated[bool, Option("--no-groups", help="Keep only equal images together.")] = False,
    no_classes: Annotated[
        bool, Option("--no-classes", help="Take all images as plain photos, such as an inbox.")
    ] = False,
) -> None:
    """Check a dataset, store it under data/, and update data.dvc."""
    from keepsight.commands.add import Request, add
    from keepsight.commands.project.tools import find_project
    from keepsight.data.ingest import Choices
    from keepsight.data.readers.search import Options

    choices = Choices(names, templates, resplit, skip_broken, seed, no_classes=no_classes)
    options = Options(
        layout=layout,
        only=read or (),
        class_level=class_level,
        zip_encoding=zip_encoding,
        unlabelled=unlabelled or (),
        keep_classes=keep_class or (),
        untagged=untagged or (),
        unchecked=unchecked or (),
        separators=separator or (),
        group_column=group_column,
        group_level=group_level,
        no_groups=no_groups,
    )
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
