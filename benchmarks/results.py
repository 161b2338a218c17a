"""Write the tables and figures of docs/results.md, from the stored runs of the studies in studies/.

    python -m benchmarks.results

To store a study that you have run, copy its runs.json.xz to studies/runs/NAME.json.xz.
"""

from dataclasses import replace
from pathlib import Path

from benchmarks.pages import filled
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


def tables(found: dict[str, Sheet]) -> dict[str, str]:
    return {name: sheet_formats.markdown(sheet) for name, sheet in found.items()}


def main() -> None:
    found = sheets()
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), tables(found)), encoding="utf-8")
    for name, figure in FIGURES.items():
        PAGE.with_name(f"results-{name}.svg").write_bytes(charts.saved(charts.draw(found[name])[figure], "svg"))


if __name__ == "__main__":
    main()
