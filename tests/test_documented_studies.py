"""The docs' studies: the tables of our results are those of the stored runs, and the tutorial's file is sound."""

import re
import shlex

from benchmarks import results
from benchmarks.pages import filled
from keepsight.commands.study import design
from keepsight.report.comparing import sheet_formats
from workspace import REPOSITORY


def test_the_results_page_has_the_tables_of_the_stored_runs():
    page, sheets = results.PAGE.read_text(), results.sheets()
    assert filled(page, results.tables(sheets)) == page
    assert not re.search(r"^\|", re.sub(r"<!-- [\w-]+ -->.*?<!-- end -->", "", page, flags=re.DOTALL), re.MULTILINE)
    for name, sheet in sheets.items():
        planned = design.read(REPOSITORY / "studies" / f"{name}.yaml")
        assert sheet.rows == [entry.label for entry in planned.methods]
        for variant in (one for column in sheet.columns for one in column.cells.values()):
            assert [run.stamp.seed for run in variant.runs] == planned.seeds
            assert not [run for run in variant.runs if "stitched" in run.stamp.backbone]


def test_a_table_gives_a_spread_only_if_its_runs_drew_other_training_images():
    sheets = results.sheets()
    assert "±" in sheet_formats.markdown(sheets["single-label"])
    for sheet in sheets.values():
        if any(column.block.shares_a_draw for column in sheet.columns):
            assert not re.search(r"\d ± \d", sheet_formats.markdown(sheet))


def test_the_tutorial_as_written_up_to_its_dry_run(project):
    page = (REPOSITORY / "docs/paper.md").read_text()
    lines = {
        line.split()[1]: shlex.split(line) for line in re.findall(r"^(?:keepsight add|printf) .*", page, re.MULTILINE)
    }
    *names, _, file = lines[r"'%s\n'"][2:]
    (project.root / file).write_text("\n".join(names))
    project.keepsight(*lines["add"][1:])
    (project.root / "first.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    heading, *rows = project.keepsight("study", "first.yaml", "--dry-run").splitlines()
    assert heading in page
    counts = [found[0] for row in rows if (found := re.match(r"\S.*\d(?=   )", row))]
    assert (len(counts), [one for one in counts if one not in page]) == (4, [])
