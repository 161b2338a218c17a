"""The `report` stage: the results as a page, a picture and a few lines of text."""

from keepsight.layout import Layout
from keepsight.report import figures, page, text
from keepsight.scenarios.class_incremental import probes
from keepsight.storage import read_json, write_text


def write(layout: Layout) -> None:
    results = layout.results
    summary, details = read_json(results / "summary.json"), read_json(results / "details.json")
    pictures = figures.panels(summary, details)
    if "attention_drift" in summary:
        tasks = len(details["accuracy"])
        first, last = probes.load_all([layout.evaluation(1), layout.evaluation(tasks)])
        maps = {"after task 1": first.maps[:, -1], f"after task {tasks}": last.maps[last.tasks == 0, -1]}
        pictures["Attention on images of task 1, before and after"] = figures.attention(first.pixels, maps)
    figures.overview(summary, details).savefig(results / "overview.png", dpi=130, metadata={"Software": None})
    write_text(results / "report.html", page.render(summary, details, pictures))
    write_text(results / "summary.txt", text.render(summary, details))
