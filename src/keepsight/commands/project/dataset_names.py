"""Names for a dataset that a user gave only by its path."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import stored_names
from keepsight.data.catalogue import Catalogue
from keepsight.pipeline import release


def names_for(layout: Layout, path: Path) -> Iterator[str]:
    """Without end, from the likeliest on. None is that of a starter or of a dataset in the catalogue."""
    stem = re.sub(r"\W+", "-", path.name.partition(".")[0].lower())[:50].strip("-") or "data"
    if Catalogue(layout.pipeline).find(stem) or stem in stored_names(release.starter_data(layout.root)):
        stem = f"my-{stem}"
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))
