"""The options with which `add`, `teach` and `evaluate` settle what a user's files leave open."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from keepsight.data import readers

if TYPE_CHECKING:
    from keepsight.data.readers.search import Options

Names = Annotated[Path | None, Option(help="Class names: one a line, lines of `id name`, a table or JSON.")]
LabelColumn = Annotated[str | None, Option(help="The label's column in a table or Parquet file.")]
Kind = Annotated[
    Literal["single-label", "multi-label", "captions", "questions"] | None,
    Option(case_sensitive=False, help="What the data holds, where its files leave that open."),
]
Resplit = Annotated[bool, Option("--resplit", help="Pool all images, and make a seeded split.")]
SkipBroken = Annotated[bool, Option("--skip-broken", help="Drop images that cannot be read.")]
Layout = Annotated[
    readers.Layout | None,
    Option(case_sensitive=False, metavar="NAME", help="Which reading to take, such as folders or table."),
]
Read = Annotated[list[str] | None, Option(metavar="PATTERN", help="Read only these tables, lists or annotations.")]
ClassLevel = Annotated[int | None, Option(min=1, help="Which level of nested folders holds the classes.")]
ZipEncoding = Annotated[str | None, Option(help="The code page of the names in a zip, such as cp850.")]
Unlabelled = Annotated[
    list[str] | None, Option(metavar="LABEL", help="A label that stands for no label, such as unknown.")
]
KeepClass = Annotated[
    list[str] | None, Option(metavar="LABEL", help="A label that is a class as it is spelt, such as none.")
]
Untagged = Annotated[
    list[str] | None, Option(metavar="LABEL", help="A label that says an image has no tag, such as background.")
]
Unchecked = Annotated[
    list[str] | None, Option(metavar="FLAG", help="The flag that means not checked: -1, 0, empty or none.")
]
Separator = Annotated[
    list[str] | None, Option(metavar="TEXT", help="What stands between the tags of a cell, such as and.")
]
GroupColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column that says which images belong together, or none.")
]
GroupLevel = Annotated[
    int | None, Option(min=0, help="The level of folders whose images belong together, or 0 for none.")
]
NoGroups = Annotated[bool, Option("--no-groups", help="Keep only equal images together.")]


def options_of(given: Mapping[str, Any]) -> "Options":
    """From a command's parameters, which have the names of the options."""
    from keepsight.data.readers.search import Options

    return Options(
        label_column=given["label_column"],
        kind=given["kind"],
        layout=given["layout"],
        only=given["read"] or (),
        class_level=given["class_level"],
        zip_encoding=given["zip_encoding"],
        pools=given.get("resplit", False),
        given=[Path(given["names"])] if given["names"] else (),
        unlabelled=given["unlabelled"] or (),
        keep_classes=given["keep_class"] or (),
        untagged=given["untagged"] or (),
        unchecked=given["unchecked"] or (),
        separators=given["separator"] or (),
        group_column=given["group_column"],
        group_level=given["group_level"],
        no_groups=given["no_groups"],
    )
