"""The table that `review` writes and `teach` reads."""

import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from keepsight.data.decisions import Decision, Decisions, is_table
from keepsight.errors import KeepsightError

TEXTS = [
    "=1+1",
    "007",
    "1e5",
    "Mar-1",
    "TRUE",
    "'quoted",
    'a,"b";c',
    "50% fat",
    "a%20b",
    " x\ny ",
    "cafe\u0301",
    "\udcff",
]
AWKWARD = [
    *(Decision(f"{text}.jpg", "class", (text,)) for text in TEXTS),
    Decision("a.jpg", "new class", ("smörgås",)),
    Decision("b.jpg", "tags", tuple(TEXTS)),
    Decision("c.jpg", "tags", offered=tuple(TEXTS)),
    Decision("d.jpg", "none of these"),
    Decision("d.jpg", "class", ("milk",), dataset="2027"),
]


@pytest.fixture
def table(tmp_path):
    table = Decisions(tmp_path / "review" / "decisions.csv")
    for decision in AWKWARD:
        table.record(decision)
    return table


def cells_of(table):
    with table.path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_any_text_comes_back_and_no_cell_is_a_formula_or_a_value(table):
    assert Decisions(table.path).read() == AWKWARD
    assert is_table(table.path)
    assert [row[2] for row in cells_of(table)[1:6]] == ["'=1+1", "'007", "'1e5", "'Mar-1", "'TRUE"]


def test_the_last_decision_holds_until_it_is_undone(table):
    later = Decision("a.jpg", "none of these")
    table.record(later)
    assert [one for one in table.read() if one.image == "a.jpg"] == [later]
    assert Decisions(table.path).undo() == later
    assert table.read() == AWKWARD
    assert [table.undo() for _ in AWKWARD] == AWKWARD[::-1]
    assert (table.undo(), Decisions(table.path).read()) == (None, [])


@pytest.mark.parametrize(("separator", "encoding"), [(";", "utf-8"), ("\t", "utf-8-sig")])
def test_a_table_that_a_spreadsheet_saved_goes_on_and_keeps_the_users_column(table, separator, encoding):
    header, *rows = cells_of(table)
    with table.path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [["Note", *map(str.title, header)], *(["seen", *row] for row in rows), [""] * 5]
        )
    table.record(more := Decision("e.jpg", "class", ("milk",)))
    assert Decisions(table.path).read() == [*AWKWARD, more]
    assert [row[-1] for row in cells_of(table)] == ["Note", *["seen"] * len(AWKWARD), ""]


def test_threads_lose_no_decision(tmp_path):
    table = Decisions(tmp_path / "decisions.csv")
    made = [Decision(table.image_for(tmp_path / "inbox" / f"{n}.jpg"), "class", ("milk",)) for n in range(20)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(table.record, made))
    assert set(Decisions(table.path).read()) == set(made)
    assert table.file_of(made[3]) == tmp_path / "inbox" / "3.jpg"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,decision,label\na.jpg,clas,milk", "line 2: Unknown decision 'clas'. Did you mean 'class'"),
        ("image,decision,label\na.jpg,class,", "line 2: .* needs one label"),
        ("image,decision,label\na.jpg,none of these,milk", "line 2: .* also none of these"),
        ("image,label\na.jpg,milk", "no table of decisions"),
    ],
)
def test_a_faulty_table_is_named_and_never_written_over(tmp_path, text, message):
    (path := tmp_path / "decisions.csv").write_text(text)
    with pytest.raises(KeepsightError, match=message):
        Decisions(path).record(Decision("b.jpg", "none of these"))
    assert path.read_text() == text


def test_it_imports_neither_torch_nor_dvc():
    code = "import sys, keepsight.data.decisions; sys.exit(bool({'torch', 'dvc'} & set(sys.modules)))"
    assert subprocess.call([sys.executable, "-c", code]) == 0
