"""The docs' tables of results are those of the stored runs."""

import json

import pytest

from benchmarks import reproductions, review_order, speed_tables
from benchmarks.pages import filled
from benchmarks.rivals import tables
from workspace import REPOSITORY


def test_every_table_stands_in_the_docs_as_the_stored_runs_give_it():
    pages, made = "".join(page.read_text() for page in tables.PAGES), tables.tables(tables.Runs())
    assert filled(pages, made) == pages


def test_so_does_every_table_of_the_reproductions():
    page = (REPOSITORY / "docs/reproductions.md").read_text()
    assert [name for name, table in reproductions.tables().items() if f"\n{table}\n" not in page] == []


def test_so_does_the_table_of_the_reviews_order():
    stored = json.loads((REPOSITORY / "reproductions/review-order.json").read_text())
    assert review_order.table(stored) in (REPOSITORY / "docs/review.md").read_text()


def test_so_does_every_table_of_speeds():
    for page, made in speed_tables.pages().items():
        assert filled(page.read_text(), made) == page.read_text()


def test_a_table_takes_the_place_of_the_old_one_after_either_marker():
    page = "<!-- one -->\n\n{}\n\n<!-- end -->\n\n<!-- table: two -->\n\n{}\n\nText.\n"
    old = page.format("| a |\n\nA note.", "| b |\n| c |")
    assert filled(old, {"one": "| \\1 |\n", "two": "| 2 |"}) == page.format("| \\1 |", "| 2 |")
    with pytest.raises(ValueError, match="table three"):
        filled(old, {"three": "| 3 |"})
