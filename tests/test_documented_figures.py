"""The docs' tables of the few-shot study are those of its stored runs."""

from benchmarks.rivals.tables import Runs, tables
from workspace import REPOSITORY


def test_every_table_stands_in_the_docs_as_the_stored_runs_give_it():
    pages = "".join((REPOSITORY / "docs" / name).read_text() for name in ("few-shot.md", "methods/keepsight.md"))
    made = tables(Runs(REPOSITORY / "reproductions/few-shot.csv"))
    assert len(made) == 9
    assert [name for name, table in made.items() if f"\n{table}\n" not in pages] == []
