"""The docs' tables of results are those of the stored runs."""

import json

from benchmarks import reproductions, review_order, speed_tables
from benchmarks.rivals import tables
from workspace import REPOSITORY


def test_every_table_stands_in_the_docs_as_the_stored_runs_give_it():
    pages, made = "".join(page.read_text() for page in tables.PAGES), tables.tables(tables.Runs())
    assert tables.filled(pages, made) == pages
    assert [name for name in made if f"<!-- {name} -->" not in pages] == []


def test_so_does_every_table_of_the_reproductions():
    page = (REPOSITORY / "docs/reproductions.md").read_text()
    assert [name for name, table in reproductions.tables().items() if f"\n{table}\n" not in page] == []


def test_so_does_the_table_of_the_reviews_order():
    stored = json.loads((REPOSITORY / "reproductions/review-order.json").read_text())
    assert review_order.table(stored) in (REPOSITORY / "docs/review.md").read_text()


def test_so_does_every_table_of_speeds():
    page = speed_tables.PAGE.read_text()
    assert speed_tables.with_tables(page) == page
