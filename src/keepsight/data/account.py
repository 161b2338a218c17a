"""What `add` understood of a dataset, in words."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from keepsight.artifacts.store import NO_CLASS, TEXT_KINDS, Card
from keepsight.data.ingest import Findings
from keepsight.errors import brief


def described(name: str, findings: Findings, dry_run: bool) -> str:
    start = f"{'Would add' if dry_run else 'Added'} data/{name}"
    if findings.card.classes == [NO_CLASS]:
        lines = [f"{start}: {findings.card.size('train')} photo(s) without classes."]
        lines.append(f"Use them with `keepsight use --unlabelled {name}` or `keepsight use --strangers {name}`.")
    else:
        lines = _classes(start, findings)
    return printable([*lines, *remarks(findings.left_out, findings.notes)])


def _classes(start: str, findings: Findings) -> list[str]:
    card = findings.card
    one, several = ("topic", "topics") if card.kind in TEXT_KINDS else ("class", "classes")
    lines = [f"{start}, {card.kind}: {card.origin}."]
    lines += [f"Read from: {brief(findings.read_from, 6)}"] * bool(findings.read_from)
    lines += [f"Split: {findings.split}."] * bool(findings.split)
    lines += [f"{len(card.classes)} {several}: {brief(card.classes, 12)}"]
    for split, counts in card.counts.items():
        spread = str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
        lines.append(f"{split}: {card.size(split)} images ({spread} a {one})")
    lines += ["", _counts(card, one), ""]
    lines += [f"{len(card.templates)} template(s), such as: {first}" for first in card.templates[:1]]
    return lines


def remarks(left_out: Mapping[str, Sequence[str]], notes: Sequence[str]) -> list[str]:
    lines = []
    for reason, files in left_out.items():
        lines += [f"Left out, since {reason}:", *(f"  {file}" for file in files)]
    return lines + [note if note.startswith("Warning") else f"Note: {note}" for note in notes]


def printable(lines: Sequence[str]) -> str:
    """The name of a file or a class must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f]", "?", "\n".join(lines))


def _counts(card: Card, title: str) -> str:
    rows = zip(card.classes, *card.counts.values(), strict=True)
    alignment = ["left", *["right"] * len(card.counts)]
    return textwrap.indent(
        tabulate(rows, [title, *card.counts], "plain", disable_numparse=True, colalign=alignment), "  "
    )
