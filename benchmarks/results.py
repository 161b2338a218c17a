"""Write the tables and figures of docs/results.md, from the stored runs of the studies in studies/.

    python -m benchmarks.results

To store a study that you have run, copy its runs.json.xz to studies/runs/NAME.json.xz.
"""

import re
from dataclasses import replace
from pathlib import Path

from keepsight.commands.study import design
from keepsight.report.comparing import archive, charts, sheet_formats
from keepsight.report.comparing.sheet import Sheet, arrange

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/results.md"
FIGURES = {"single-label": "against-scr"}


def sheets() -> dict[str, Sheet]:
    found = {}
    for file in sorted((ROOT / "studies").glob("*.yaml")):
        # Their times were taken on a busy machine, and so are left out.
        runs = [
            replace(run, costs={}, seconds=None, machine="")
            for run in archive.read(file.parent / "runs" / f"{file.stem}.json.xz")
        ]
        sheet = arrange(runs, design.read(file).scores)
        # A test of runs that share their training images says little about another draw of them.
        columns = [replace(column, tests={}) if column.block.shares_a_draw else column for column in sheet.columns]
        found[file.stem] = replace(sheet, columns=columns)
    return found


def filled(page: str, tables: dict[str, Sheet]) -> str:
    """Each table goes between the comments `<!-- NAME -->` and `<!-- end -->`."""
    for name, sheet in tables.items():
        before, after = re.split(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", page, maxsplit=1, flags=re.DOTALL)
        page = f"{before}\n{sheet_formats.markdown(sheet)}\n{after}"
    return page


def main() -> None:
    tables = sheets()
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), tables), encoding="utf-8")
    for name, figure in FIGURES.items():
        PAGE.with_name(f"results-{name}.svg").write_bytes(charts.saved(charts.draw(tables[name])[figure], "svg"))


if __name__ == "__main__":
    main()
