"""Flickr8k's layout: Flickr8k.token.txt with lines of `image#n<tab>caption`, and a list of images for each split."""

import re
from collections import defaultdict
from pathlib import Path

from keepsight.data.readers.listing import Entry, Listing, Text, children, read_lines, split_named
from keepsight.data.readers.locating import locate
from keepsight.errors import KeepsightError, brief


def is_token_file(path: Path) -> bool:
    return path.name.casefold() == "flickr8k.token.txt"


def read(tokens: Path, root: Path) -> Listing:
    captions = defaultdict(list)
    for line in read_lines(tokens):
        if not (parts := re.fullmatch(r"(.+?)#\d+\s+(.+)", line)):
            raise KeepsightError(f"{tokens.name} has a line that is not `image#n<tab>caption`: {line}")
        captions[parts[1]].append(parts[2])
    members: list[tuple[str | None, str]] = [
        (split_named(word[1]), name)
        for path in children(tokens.parent)
        if (word := re.fullmatch(r"flickr_8k\.(train|dev|test)images\.txt", path.name.casefold()))
        for name in read_lines(path)
    ] or [(None, name) for name in captions]
    if bare := [name for _, name in members if name not in captions]:
        raise KeepsightError(f"{tokens.name} has no caption of {brief(bare)}.")
    members.sort(key=lambda member: member[1])
    entries = [
        Entry(split, "", *image, texts=(Text("", tuple(captions[name])),))
        for (split, name), image in zip(members, locate(tokens, [name for _, name in members], root), strict=True)
    ]
    return Listing("Flickr8k's layout", entries, kind="captions", keywords="flickr8k.txt")
