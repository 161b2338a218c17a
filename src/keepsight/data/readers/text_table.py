"""A table or JSON Lines file of images with captions, or with questions and answers."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from keepsight.data.readers import label_table
from keepsight.data.readers.listing import Entry, Listing, Text, nfc, read_text
from keepsight.data.readers.tables import Row, column_places, find_table
from keepsight.errors import KeepsightError

JSON_LINES = (".jsonl", ".ndjson")
REQUIRED = {
    "path": label_table.PATH_HEADERS,
    "text": ("text", "texts", "answer", "answers", "caption", "captions", "description"),
}
OPTIONAL = {
    "question": ("question",),
    "topic": ("topic", *label_table.LABEL_HEADERS),
    "split": label_table.SPLIT_HEADERS,
}


def rows_of(table: Path) -> list[Row] | None:
    return list(_json_rows(table)) if table.suffix.lower() in JSON_LINES else find_table(table, REQUIRED, OPTIONAL)


def read(tables: Sequence[Path]) -> Listing:
    """Rows with the same image and question are one item with several answers."""
    entries: dict[tuple[str | None, str], Entry] = {}
    answers: dict[tuple[str | None, str], dict[str, list[str]]] = {}
    asks = False
    for table in tables:
        rows = rows_of(table)
        if not rows:
            raise KeepsightError(f"{table.name} needs `image` and `text` columns, and at least one row.")
        label_table.require_cells(table, rows, "text")
        if asks := asks or any(row.cells.get("question") for row in rows):
            label_table.require_cells(table, rows, "question")
        for row, entry in label_table.located(table, rows, len(tables) > 1):
            key, topic = (entry.split, entry.source), row.cells.get("topic", "")
            earlier = entries.get(key, entry).label
            if earlier and topic and earlier.casefold() != topic.casefold():
                raise KeepsightError(
                    f"{table.name}, line {row.line}: {entry.source} is in both '{earlier}' and '{topic}'. "
                    "An image has one topic."
                )
            entries[key] = replace(entry, label=earlier or topic)
            answers.setdefault(key, {}).setdefault(" ".join(row.cells.get("question", "").split()), []).append(
                " ".join(row.cells["text"].split())
            )
    if asks and any("" in texts for texts in answers.values()):
        raise KeepsightError("Some tables have questions and some have none. Add them as separate datasets.")
    found = [
        replace(entry, texts=tuple(Text(question, tuple(given)) for question, given in answers[key].items()))
        for key, entry in entries.items()
    ]
    return Listing(
        "text table", sorted(found, key=lambda entry: entry.source), kind="questions" if asks else "captions"
    )


def _json_rows(path: Path) -> Iterator[Row]:
    """A list of texts counts as one row for each."""
    for line, content in enumerate(read_text(path).split("\n"), 1):
        if not content.strip():
            continue
        try:
            item = json.loads(content)
        except ValueError as error:
            raise KeepsightError(f"{path.name}, line {line}, is not valid JSON: {error}.") from error
        places = column_places(list(item), REQUIRED | OPTIONAL) if isinstance(item, dict) else {}
        if not places.keys() >= REQUIRED.keys():
            raise KeepsightError(f"{path.name}, line {line}, must be an object with `image` and `text`.")
        cells = {job: list(item.values())[place] for job, place in places.items()}
        for text in cells["text"] if isinstance(cells["text"], list) and cells["text"] else [cells["text"]]:
            values = cells | {"text": text}
            if odd := [job for job, value in values.items() if isinstance(value, list | dict) and value]:
                raise KeepsightError(f"{path.name}, line {line}: the {odd[0]} must be plain text.")
            yield Row(
                line, {job: "" if one in (None, [], {}) else nfc(str(one).strip()) for job, one in values.items()}, {}
            )
