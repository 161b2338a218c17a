"""The papers' datasets by name, from pipeline/datasets.yaml."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from keepsight.artifacts.store import Kind


@dataclass(frozen=True)
class Known:
    name: str
    classes: int
    template: str = "a photo of a {}."  # for a local copy that brings none
    index: int | None = None  # in the DFA-MoE code. The datasets that have one are the DFA-CIL pool.
    aliases: list[str] = field(default_factory=list)
    hub: str | None = None
    fetch: str | None = None  # what to get by hand, where there is no download
    unsplit: bool = False  # the hub's copy is all test images, so `add` splits it
    kind: Kind | None = None  # what to read, where one layout holds several kinds
    names: dict[str, str] = field(default_factory=dict)
    # For an entry that stands for one published split of a dataset.
    split_of: str | None = None  # that dataset's entry
    split_file: str | None = None  # the file that defines the split
    images: dict[str, int] = field(default_factory=dict)  # per split
    names_file: str | None = None  # in pipeline/names/
    templates: list[str] = field(default_factory=list)  # in place of `template`

    def how_to_get(self) -> str:
        if self.hub:
            return f"run `keepsight add {self.name}`"
        return f"fetch {self.fetch}; then run `keepsight add {self.name} FOLDER`"


class Catalogue:
    def __init__(self, pipeline: Path) -> None:
        entries = yaml.safe_load((pipeline / "datasets.yaml").read_bytes())
        self.datasets = {name: Known(name, **entry) for name, entry in entries.items()}

    def find(self, spelling: str) -> Known | None:
        """By name, alias or index, whatever the letter case and punctuation."""
        for known in self.datasets.values():
            spellings = [known.name, *known.aliases, *([] if known.index is None else [str(known.index)])]
            if _plain(spelling) in map(_plain, spellings):
                return known
        return None

    def canonical(self, spelling: str) -> str:
        """The catalogue's name for a dataset, or the spelling itself for a user's own."""
        known = self.find(spelling)
        return known.name if known else spelling

    def pool(self, protocol: str | None, without: Iterable[str] = ()) -> list[str]:
        """The datasets that a protocol scores, less those in `without`. Any split of a dataset stands for it."""
        taken = {(name in self.datasets and self.datasets[name].split_of) or name for name in without}
        members = [name for name, known in self.datasets.items() if protocol == "dfa-cil" and known.index is not None]
        return [name for name in members if name not in taken]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.casefold())
