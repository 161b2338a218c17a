"""The `report` stage: the results as a page, a picture and a few lines of text."""

from pathlib import Path

from keepsight.report import figures, page, text
from keepsight.storage import read_json, write_text


def write(results: Path) -> None:
    summary, details = read_json(results / "summary.json"), read_json(results / "details.json")
    figures.overview(summary, details).savefig(results / "overview.png", dpi=130, metadata={"Software": None})
    write_text(results / "report.html", page.render(summary, details))
    write_text(results / "summary.txt", text.render(summary, details))
