"""`keepsight datasets`: the catalogue, and what `data/` holds."""

from tabulate import tabulate

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card, stored_names
from keepsight.data.catalogue import Catalogue


def inventory(layout: Layout) -> str:
    known = Catalogue(layout.pipeline).datasets
    cards = {name: Card.load(layout.data / name) for name in stored_names(layout.data)}
    rows = []
    for name in {**known, **cards}:
        entry, card = known.get(name), cards.get(name)
        present = " / ".join(f"{card.size(split)} {split}" for split in card.counts) if card else "-"
        source = (entry.hub or "by hand") if entry else "your own"
        rows.append([entry and entry.index, name, len(card.classes) if card else known[name].classes, present, source])
    by_hand = [f"{name}: {entry.how_to_get()}." for name, entry in known.items() if not entry.hub and name not in cards]
    table = tabulate(rows, ["index", "name", "classes", "in data/", "source"], disable_numparse=True)
    return "\n".join([table, "", *by_hand])
